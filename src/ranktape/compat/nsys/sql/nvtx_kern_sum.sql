-- A kernel counts under every range around its launch. One with no range, or no launch, stays.
with recursive $sources,
totals as (
    select part, pid, tid, label_key, name_key, count(distinct range) as ranges,
        count(distinct id) as kernels, sum(duration) as total, avg(duration) as mean,
        median(duration) as middle, min(duration) as least, max(duration) as most,
        stddev_samp(duration) as deviation
    from kernels_in_ranges
    group by part, pid, tid, label_key, name_key
)
select
    part as "Rank",
    label as "NVTX Range",
    style_name as "Style",
    pid as "PID",
    tid as "TID",
    ranges as "NVTX Inst",
    kernels as "Kern Inst",
    total as "Total Time (ns)",
    mean as "Avg (ns)",
    middle as "Med (ns)",
    least as "Min (ns)",
    most as "Max (ns)",
    coalesce(deviation, 0) as "StdDev (ns)",
    name as "Kernel Name"
from totals
left join labels using (label_key)
left join (select distinct name from plain_kernels) on hash(name) = name_key
order by part, label nulls first, pid nulls first, tid, total desc, name, style_name
