with recursive $sources
select
    part as "Rank",
    label as "Range",
    style_name as "Style",
    sum(gpu_duration) as "Total Proj Time (ns)",
    sum(duration) as "Total Range Time (ns)",
    count(*) as "Range Instances",
    avg(gpu_duration) as "Proj Avg (ns)",
    median(gpu_duration) as "Proj Med (ns)",
    min(gpu_duration) as "Proj Min (ns)",
    max(gpu_duration) as "Proj Max (ns)",
    coalesce(stddev_samp(gpu_duration), 0) as "Proj StdDev (ns)",
    sum(operations) as "Total GPU Ops",
    avg(operations) as "Avg GPU Ops",
    avg(level) as "Avg Range Lvl",
    avg(children) as "Avg Num Child"
from projected
group by part, label, style_name
order by part, "Total Proj Time (ns)" desc, label, style_name
