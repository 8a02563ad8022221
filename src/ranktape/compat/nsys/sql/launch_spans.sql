-- Each call that launched GPU work, with the first and the last moment of that work.
with recursive $sources
select hash(process_id, tid) as thread, min(call.start_ns) as start_ns, max(call.end_ns) as end_ns,
    process_id, correlation_id as id, min(work.start_ns) as gpu_start, max(work.end_ns) as gpu_end
from $calls as call
join gpu_work as work using (process_id, correlation_id)
where kind = 'cuda_api'
group by process_id, tid, correlation_id
