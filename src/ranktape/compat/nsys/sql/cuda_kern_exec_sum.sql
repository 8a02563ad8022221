with recursive $sources
select
    part as "Rank",
    pid as "PID",
    tid as "TID",
    device as "DevId",
    count(*) as "Count",
    count(queued) as "QCount",
    avg(total) as "TAvg (ns)",
    median(total) as "TMed (ns)",
    min(total) as "TMin (ns)",
    max(total) as "TMax (ns)",
    coalesce(stddev_samp(total), 0) as "TStdDev (ns)",
    avg(calling) as "AAvg (ns)",
    median(calling) as "AMed (ns)",
    min(calling) as "AMin (ns)",
    max(calling) as "AMax (ns)",
    coalesce(stddev_samp(calling), 0) as "AStdDev (ns)",
    avg(queued) as "QAvg (ns)",
    median(queued) as "QMed (ns)",
    min(queued) as "QMin (ns)",
    max(queued) as "QMax (ns)",
    coalesce(stddev_samp(queued), 0) as "QStdDev (ns)",
    avg(duration) as "KAvg (ns)",
    median(duration) as "KMed (ns)",
    min(duration) as "KMin (ns)",
    max(duration) as "KMax (ns)",
    coalesce(stddev_samp(duration), 0) as "KStdDev (ns)",
    call_name as "API Name",
    name as "Kernel Name"
from executions
group by part, pid, tid, device, call_name, name
order by part, "TAvg (ns)" desc, pid, tid, device, call_name, name
