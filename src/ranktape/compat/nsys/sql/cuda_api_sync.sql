with recursive $sources
select
    part as "Rank",
    duration as "Duration (ns)",
    start_ns as "Start (ns)",
    pid as "PID",
    tid as "TID",
    symbol as "API Name"
from cuda_calls
where regexp_matches(symbol, '^(cuda|hip)(Device|Stream)Synchronize')
qualify row_number() over (partition by part order by duration desc, start_ns) <= $rows
order by 1, 2 desc, 3
