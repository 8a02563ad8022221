-- TensorFlow's tasks between two times: the cores that each used, and the calls that a coordinator
-- gave it.
with used as (
    select process_id, avg(value) / 100 as cpu from metrics
    where name = 'CPU' and sampled_pid = pid and start_ns between $start_ns and $end_ns
    group by all having count(*) > 1
),
given as (
    select detail as task, count(*) as calls, median(end_ns - start_ns) as call_ns from ranges
    where kind = 'step' and attempt = $attempt and result is not null and start_ns >= $start_ns
    group by all
)
select rank, task, host, node, pod, cpu, coalesce(calls, 0) as calls, call_ns
from ranks left join used using (process_id) left join given using (task)
where attempt = $attempt and task is not null
order by rank
