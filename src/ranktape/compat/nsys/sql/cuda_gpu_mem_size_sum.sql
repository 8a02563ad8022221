with recursive $sources
select
    part as "Rank",
    sum(bytes) as "Total (B)",
    count(*) as "Count",
    avg(bytes) as "Avg (B)",
    median(bytes) as "Med (B)",
    min(bytes) as "Min (B)",
    max(bytes) as "Max (B)",
    coalesce(stddev_samp(bytes), 0) as "StdDev (B)",
    name as "Operation"
from memory_work
group by part, name
order by part, 2 desc, name
