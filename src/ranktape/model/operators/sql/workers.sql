-- The processes that stand for ranks, and any other that used a GPU. Not a loader's workers.
select process_id, rank, attempt, 'hooked' in capabilities as is_hooked,
    coalesce(operators, 0) > 0 as has_operators, coalesce(ranges, 0) as ranges, coalesce(work, 0) as work
from processes
left join (
    select process_id, sum(calls)::bigint as ranges, count(*) filter (kind = 'op') as operators
    from tallied_ranges()
    where $condition
    group by all
) using (process_id)
left join (select process_id, count(*) as work from ($work) where $condition group by all) using (process_id)
where (role = 'main' or work > 0) and $condition
order by attempt, rank, host, pid
