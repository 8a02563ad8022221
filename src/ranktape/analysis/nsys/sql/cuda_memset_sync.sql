with recursive $sources
select
    part as "Rank",
    duration as "Duration (ns)",
    start_ns as "Start (ns)",
    target_memory as "Memory Kind",
    bytes as "Bytes (B)",
    pid as "PID",
    device as "Device ID",
    context as "Context ID",
    green_context as "Green Context ID",
    stream as "Stream ID",
    symbol as "API Name"
from called_memory_work
where kind = 'memset'
    and regexp_matches(symbol, '^(cuda|hip)Memset') and symbol not like '%Async%'
    and target_memory in ('Pinned', 'Managed')
qualify row_number() over (partition by part order by duration desc, start_ns) <= $rows
order by 1, 2 desc, 3
