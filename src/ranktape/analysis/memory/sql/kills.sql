-- Each rise of a count of OOM kills, and its last reading: the part, between which times, by how many.
select part, before_ns, start_ns, (value - before)::bigint
from (
    select part, metrics.start_ns, value, lag(value) over counter as before,
        lag(metrics.start_ns) over counter as before_ns,
        lead(value) over counter is null as is_last
    from metrics join processes using (process_id)
    where name in ('Cgroup OOM Kills', 'Node OOM Kills')
    window counter as (partition by part, name order by metrics.start_ns)
)
where value > before or (is_last and value = before)
order by start_ns
