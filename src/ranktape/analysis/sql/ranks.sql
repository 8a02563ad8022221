-- Each rank's state, and how many steps and collectives it has.
with stepped as (
    select process_id, count(*) as steps, any_value(source) as step_source
    from step_bounds group by process_id
),
called as (
    select process_id, count(*) as collectives, bool_and(timing = 'enqueue') as has_only_calls
    from collectives group by process_id
)
select
    rank, host, node, pod, task, pid, state, exit_code, signal, process_id, has_only_calls,
    coalesce(steps, 0) as steps, coalesce(collectives, 0) as collectives, step_source
from ranks
left join stepped using (process_id)
left join called using (process_id)
where attempt = $attempt
order by rank, host, pid
