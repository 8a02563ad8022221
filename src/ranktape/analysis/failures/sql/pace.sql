-- The usual step, and the longest that the job got over. A step counts as its fastest rank's,
-- which leaves out the wait for another's evaluation.
with lengths as (
    select step, min(end_ns - start_ns) as ns, step = min(step) over () as is_first
    from steps where attempt = $attempt
    group by step
)
select coalesce(median(ns) filter (not is_first), 0),
    coalesce(max(ns) filter (not is_first), max(ns), 0)
from lengths
