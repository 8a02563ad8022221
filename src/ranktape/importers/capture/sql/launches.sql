-- For each process: the kernels that have no launch call, and those that start before it.
select process_id, count(*) filter (call_ns is null), count(*) filter (start_ns < call_ns)
from kernels
left join (
    select process_id, correlation_id, start_ns as call_ns from ranges where kind = 'cuda_api'
) using (process_id, correlation_id)
group by process_id
