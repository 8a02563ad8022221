with recursive $sources
select
    part as "Rank",
    start_ns as "Start (ns)",
    start_ns + duration as "End (ns)",
    duration as "Duration (ns)",
    in_children as "DurChild (ns)",
    duration - in_children as "DurNonChild (ns)",
    label as "Name",
    pid as "PID",
    tid as "TID",
    level as "Lvl",
    children as "NumChild",
    id as "RangeId",
    parent_id as "ParentId",
    stack as "RangeStack",
    repeat('--', level) || label as "NameTree"
from family_tree
join labels using (label_key)
join stacks using (id)
order by part, start_ns, duration, id
