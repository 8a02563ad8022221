-- The longest of the copies or memsets that a rule picks, with the kinds of memory that it names.
with recursive $sources
select
    part as "Rank",
    duration as "Duration (ns)",
    start_ns as "Start (ns)",
    columns(' Kind$'),
    bytes as "Bytes (B)",
    pid as "PID",
    device as "Device ID",
    context as "Context ID",
    green_context as "Green Context ID",
    stream as "Stream ID",
    symbol as "API Name"
from ($events)
qualify row_number() over (partition by part order by duration desc, start_ns) <= $rows
order by 1, 2 desc, 3
