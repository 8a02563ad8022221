-- A mark for each kernel that lost its times behind a long wait, at the end of that wait. Without
-- it, the step that launched the kernel would seem to have ended before the wait began.
with waits as (
    select completed.process_id, min(correlation_id) as first_id, stall_ns, max(end_ns) as end_ns
    from completed asof join stalls on completed.process_id = stalls.process_id and start_ns <= stall_ns
    where end_ns is not null
    group by completed.process_id, stall_ns
)
select process_id, 'queued' as kind, 'Queued kernel' as name, waits.end_ns as start_ns, waits.end_ns,
    kernel.device, kernel.context, kernel.stream, correlation_id
from (from completed where source = 'kernels' and start_ns is null) as kernel
join ranges as launch using (process_id, correlation_id)
join waits using (process_id)
where correlation_id > first_id and launch.start_ns < stall_ns
order by process_id, correlation_id
