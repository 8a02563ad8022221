-- For each process, the last time that it was refused memory by each source, and how often.
with refusals as (
    select process_id, name as source, max(start_ns) as last_ns, arg_max(stack, start_ns)[:-2] as frames,
        count(*) as count
    from samples
    where kind = 'out_of_memory' and attempt = $attempt
    group by all
)
select *, (
    select max(step) from step_bounds where process_id = refusals.process_id and end_ns <= last_ns
), (
    select arg_max(device, start_ns) from metrics
    where process_id = refusals.process_id and phase = 'out_of_memory'
)
from refusals
order by last_ns
