with recursive $sources,
families as (
    select parent_id as id, count(*) as children, sum(duration) as in_children
    from parents join numbered using (id)
    group by parent_id
)
select
    part as "Rank",
    start_ns as "Start (ns)",
    end_ns as "End (ns)",
    duration as "Duration (ns)",
    coalesce(in_children, 0) as "DurChild (ns)",
    duration - coalesce(in_children, 0) as "DurNonChild (ns)",
    label as "Name",
    pid as "PID",
    tid as "TID",
    level as "Lvl",
    coalesce(children, 0) as "NumChild",
    id as "RangeId",
    parent_id as "ParentId",
    stack as "RangeStack",
    repeat('--', level) || label as "NameTree"
from numbered
join tree using (id)
left join families using (id)
order by part, start_ns, duration, id
