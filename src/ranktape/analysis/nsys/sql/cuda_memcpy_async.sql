with recursive $sources
select
    work.part as "Rank",
    work.duration as "Duration (ns)",
    work.start_ns as "Start (ns)",
    source_memory as "Src Kind",
    target_memory as "Dst Kind",
    bytes as "Bytes (B)",
    work.pid as "PID",
    device as "Device ID",
    context as "Context ID",
    green_context as "Green Context ID",
    stream as "Stream ID",
    symbol as "API Name"
from memory_work as work
join all_calls as call using (process_id, correlation_id)
where call.kind = 'cuda_api' and work.kind = 'memcpy'
    and regexp_matches(symbol, '^(cuda|hip)Memcpy.*Async')
    and 'Pageable' in (source_memory, target_memory)
qualify row_number() over (partition by work.part order by work.duration desc, work.start_ns)
    <= $rows
order by 1, 2 desc, 3
