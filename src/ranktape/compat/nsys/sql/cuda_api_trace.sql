with recursive $sources
select
    part as "Rank",
    start_ns as "Start (ns)",
    duration as "Duration (ns)",
    cuda_calls.name as "Name",
    result as "Result",
    correlation_id as "CorrID",
    pid as "Pid",
    tid as "Tid",
    priority as "T-Pri",
    thread.name as "Thread Name"
from cuda_calls
left join (select process_id, tid & $id_mask as tid, name, priority from threads) as thread
    using (process_id, tid)
order by part, start_ns, pid, tid, correlation_id
