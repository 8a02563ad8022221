-- For segments 1 and 2, which have no `loop_ranges`: what steps need of it, from `ranges`. A
-- recording that began late lacks the job's own step numbers there, so it gives no rows.
with whole as (
    select process_id from coverage join processes using (process_id)
    where $condition
    group by process_id
    having count(*) = 1 and min(coverage.start_ns) <= min(processes.start_ns)
)
select process_id, tid, kind, name, domain, detail, category_name, result, start_ns, end_ns
from ranges semi join whole using (process_id)
where $condition and (
    kind in ('data', 'backward', 'optimizer', 'step', 'evaluation')
    or depth = 0 and (kind = 'module' or kind = 'op' and starts_with(name, 'Torch-Compiled Region'))
)
order by start_ns, range_id
