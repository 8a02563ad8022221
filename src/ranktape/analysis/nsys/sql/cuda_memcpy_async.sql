with recursive $sources
select
    part as "Rank",
    duration as "Duration (ns)",
    start_ns as "Start (ns)",
    source_memory as "Src Kind",
    target_memory as "Dst Kind",
    bytes as "Bytes (B)",
    pid as "PID",
    device as "Device ID",
    context as "Context ID",
    green_context as "Green Context ID",
    stream as "Stream ID",
    symbol as "API Name"
from called_memory_work
where kind = 'memcpy'
    and regexp_matches(symbol, '^(cuda|hip)Memcpy.*Async')
    and 'Pageable' in (source_memory, target_memory)
qualify row_number() over (partition by part order by duration desc, start_ns) <= $rows
order by 1, 2 desc, 3
