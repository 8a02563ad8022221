-- The bars of the frames whose `name` passes a test. A bar goes on while its callers stay the same.
with frames as (
    select * exclude (stack), hash(stack[:depth]) as callers
    from (select *, unnest(stack) as name, unnest(range(len(stack))) as depth from ($timed))
    where $test
),
marked as (
    select *, lag(end_ns) over alike is distinct from start_ns as is_first
    from frames
    window alike as (partition by process_id, a, b, name, callers order by start_ns)
)
select process_id, track, a, b, category, name, min(start_ns) as start_ns, max(end_ns) as end_ns
from (
    select *, sum(is_first::int) over (partition by process_id, a, b, name, callers order by start_ns) as bar
    from marked
)
group by process_id, track, a, b, category, name, callers, bar
