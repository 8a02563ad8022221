with recursive $sources
select
    part as "Rank",
    call_start as "API Start (ns)",
    calling as "API Dur (ns)",
    if(queued is null, null, call_end) as "Queue Start (ns)",
    queued as "Queue Dur (ns)",
    start_ns as "Kernel Start (ns)",
    duration as "Kernel Dur (ns)",
    total as "Total Dur (ns)",
    pid as "PID",
    tid as "TID",
    device as "DevId",
    call_name as "API Function",
    printf('%4d %4d %4d', ifnull(grid_x, 0), ifnull(grid_y, 0), ifnull(grid_z, 0)) as "GridXYZ",
    printf('%4d %4d %4d', ifnull(block_x, 0), ifnull(block_y, 0), ifnull(block_z, 0)) as "BlockXYZ",
    name as "Kernel Name"
from executions
order by part, call_start, pid, tid, start_ns, stream
