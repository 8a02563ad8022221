-- For a job with no steps: the gaps between the collectives of one rank, after its start-up.
select coalesce(median(ns), 0), coalesce(max(ns), 0)
from (
    select start_ns - lag(start_ns) over (order by start_ns) as ns
    from collectives
    where attempt = $attempt and seq >= 3
        and process_id = (select min(process_id) from collectives where attempt = $attempt)
)
