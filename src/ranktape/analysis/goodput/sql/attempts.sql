-- When each attempt began, and whether its recording has its beginning and its end.
with recorded as (
    select process_id,
        first(whole_after_ns is not distinct from start_ns order by start_ns) as has_start,
        max(end_ns) >= $never as has_end
    from windows group by all
)
select attempt, min(start_ns) as start_ns,
    bool_and('supervised' in capabilities and coalesce(has_start, true)) as has_start,
    bool_and('supervised' in capabilities and coalesce(has_end, true)) as has_end,
    bool_or(state = 'running') as is_running,
    (select min(start_ns) from processes) as first_ns,
    greatest((select max(end_ns) from processes), (select max(end_ns) from coverage)) as last_ns
from processes left join recorded using (process_id)
where role = 'main'
group by attempt
order by attempt
