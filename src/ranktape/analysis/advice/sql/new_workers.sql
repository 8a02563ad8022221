-- How often a loader starts with new workers within a time, and the share of all waiting that goes to
-- those starts, their first batches, and ending the workers before them.
with waits as (
    select name = 'DataLoader.start' as is_start, start_ns, end_ns - start_ns as ns,
        lead(end_ns) over turns as served_ns
    from ranges
    where process_id = $process_id and kind = 'data' and start_ns >= $start_ns and end_ns <= $end_ns
    window turns as (order by start_ns)
),
marked as (
    select start_ns, ns, is_start and exists (
        from processes as child
        where parent_id = $process_id and child.start_ns between waits.start_ns and served_ns
    ) as is_new
    from waits
)
select count(*) filter (is_new), coalesce(sum(ns) filter (is_near) / sum(ns), 0)
from (
    select *, bool_or(is_new) over (order by start_ns rows between 1 preceding and 1 following) as is_near
    from marked
)
