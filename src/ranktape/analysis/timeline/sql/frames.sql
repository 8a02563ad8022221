-- In how many samples each frame is, and in how many it is the innermost.
select frame as name, count(*) as samples, count(*) filter (frame = innermost) as own
from (
    select unnest(list_distinct(stack)) as frame, stack[-1] as innermost
    from (select *, 8 as track, coalesce(tid, 0) as a, (kind = 'cpu')::bigint as b from samples where outside_window is null)
    where $condition
)
group by frame
order by own desc, samples desc, name
limit $most
