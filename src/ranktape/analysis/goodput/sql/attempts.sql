-- When each attempt began, and whether its recording has its beginning and its end.
with recorded as (
    select process_id,
        first(whole_after_ns is not distinct from start_ns order by start_ns) as has_start,
        max(end_ns) >= $never as has_end, min(start_ns) as opened_ns
    from windows group by all
),
-- A window of steps opens between two of them too, but what came before it was no start-up.
had_stepped as (
    select process_id from recorded join processes using (process_id)
    join (select process_id, min(step) as step from step_bounds group by all) using (process_id)
    where step > 0 and opened_ns > start_ns + coalesce(attach_delay_ns, 0)
)
select attempt, min(start_ns) as start_ns,
    bool_and('supervised' in capabilities and coalesce(has_start, true)
        and process_id not in (from had_stepped)) as has_start,
    bool_and('supervised' in capabilities and coalesce(has_end, true)) as has_end,
    bool_or(state = 'running') as is_running,
    (select min(start_ns) from processes) as first_ns
from processes left join recorded using (process_id)
where role = 'main'
group by attempt
order by attempt
