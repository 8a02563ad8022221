with recursive $sources
select
    part as "Rank",
    label as "Name",
    gpu_start as "Projected Start (ns)",
    gpu_duration as "Projected Duration (ns)",
    start_ns as "Orig Start (ns)",
    duration as "Orig Duration (ns)",
    style_name as "Style",
    pid as "PID",
    tid as "TID",
    operations as "NumGPUOps",
    level as "Lvl",
    children as "NumChild",
    id as "RangeId",
    parent_id as "ParentId",
    stack as "RangeStack"
from projected
join stacks using (id)
order by part, gpu_start, gpu_duration desc, id
