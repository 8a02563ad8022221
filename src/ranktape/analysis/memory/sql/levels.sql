-- Each stepping process's memory of each kind, by step, if it moves enough to matter.
with bounds as (select process_id, step, start_ns, end_ns from step_bounds where attempt = $attempt),
readings as (
    select process_id, start_ns, value,
        map {'Anonymous Memory': 'host', 'Shared Memory': 'shared', 'PyTorch Allocated': 'gpu',
            'Worker Memory': 'workers'}[name] as memory
    from metrics
    where attempt = $attempt and (phase = 'step' or (name = 'Worker Memory' and sampled_pid = pid))
),
by_step as (
    select readings.process_id, memory, step, max(readings.start_ns) as time_ns, min(value) as bytes
    from readings asof join bounds
        on readings.process_id = bounds.process_id and readings.start_ns >= bounds.end_ns
    where memory is not null and isfinite(value)
    group by all
)
select process_id, any_value(rank), any_value(coalesce(node, host)), memory, list(step order by step),
    list(time_ns order by step), list(bytes order by step)
from by_step join processes using (process_id)
group by process_id, memory
having max(bytes) - min(bytes) >= $least_bytes
order by process_id, memory
