-- A run's ranks, and whether the loop went on as a graph that holds the optimizer too.
with stepped as (
    select process_id, count(*) as steps, max(end_ns) as last_ns from steps group by all
),
replayed as (
    select process_id, count(*) as replays
    from ranges join stepped using (process_id)
    where kind = 'cuda_api' and name = 'cudaGraphLaunch' and start_ns > last_ns
    group by all
)
select process_id, coalesce(steps, 0), coalesce(replays > greatest(steps, 3), false)
from processes left join stepped using (process_id) left join replayed using (process_id)
where role = 'main' and 'hooked' in capabilities
