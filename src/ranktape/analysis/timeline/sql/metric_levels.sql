-- Each metric's mean over the time of a stretch, and its peak.
select process_id, a as device, name, any_value(unit) as unit, max(value) as peak,
    coalesce(sum(value * ns) / nullif(sum(ns), 0), avg(value)) as mean
from (select *, least(end_ns, $last) - greatest(start_ns, $first) as ns from ($metrics))
where start_ns <= $last and (end_ns > $first or start_ns >= $first)
group by process_id, a, name
order by list_position($processes, process_id), device, name
limit $most
