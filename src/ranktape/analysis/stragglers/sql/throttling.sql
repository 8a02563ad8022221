-- The means of what slows a GPU or a CPU. A host's are filed under one process of its part.
select own.process_id, name, avg(value) as mean
from metrics
join processes as filed using (process_id)
join processes as own
    on own.part = filed.part and (own.process_id = filed.process_id or device is null and sampled_pid is null)
where name in (
        'SM Clock', 'Throttled by Power', 'Throttled by Heat', 'Throttled by Hardware',
        'Cgroup CPU Throttled'
    )
    and isfinite(value) and metrics.start_ns between $start_ns and $end_ns and own.$condition
group by all
