-- A kernel counts under every range around its launch. One with no range, or no launch, stays.
with recursive $sources,
launched as (
    select kernel.*, tid, if(tid is null, null, pid) as launcher_pid, number
    from (select *, row_number() over () as kernel_id from plain_kernels) as kernel
    left join launches using (process_id, correlation_id)
)
select
    part as "Rank",
    label as "NVTX Range",
    style_name as "Style",
    launcher_pid as "PID",
    tid as "TID",
    count(distinct id) as "NVTX Inst",
    count(distinct kernel_id) as "Kern Inst",
    sum(duration) as "Total Time (ns)",
    avg(duration) as "Avg (ns)",
    median(duration) as "Med (ns)",
    min(duration) as "Min (ns)",
    max(duration) as "Max (ns)",
    coalesce(stddev_samp(duration), 0) as "StdDev (ns)",
    name as "Kernel Name"
from launched
left join (select number, id, label, style_name from launched_in join numbered using (id))
    using (number)
group by part, if(tid is null, null, process_id), launcher_pid, tid, label, style_name, name
order by part, label nulls first, launcher_pid nulls first, tid, "Total Time (ns)" desc, name,
    style_name
