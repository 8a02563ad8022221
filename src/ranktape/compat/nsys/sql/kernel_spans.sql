-- Each kernel with its launch's times. Names are hashed until the rows are few.
with recursive $sources
select
    if(tid is null, 0, hash(process_id, tid)) as thread,
    coalesce(call.start_ns, 0) as start_ns,
    coalesce(call.end_ns, 0) as end_ns,
    kernel.id, name_key, kernel.duration, kernel.part,
    call.pid::integer as pid, tid::integer as tid
from (
    select *, hash(name) as name_key,
        hash(process_id, device, stream, start_ns, end_ns, correlation_id, name_key) as id
    from plain_kernels
) as kernel
left join cuda_calls as call using (process_id, correlation_id)
