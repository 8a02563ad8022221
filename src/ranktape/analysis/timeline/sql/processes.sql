-- Each rank with its helpers, by node; a rank that left no trace too.
select process_id, rank, attempt, pid, host, role, state, task, end_ns
from (
    -- A killed process's own end is only its last event. Samples show how long it lived.
    -- One that is known only from its dump has no end, and neither have its unfinished calls.
    select process_id, rank, attempt, pid, host, role, state, task, start_ns,
        if(end_ns is null or (state = 'unknown' and process_id in (select process_id from group_progress)),
            null, greatest(end_ns, sampled_ns)) as end_ns
    from processes
    left join (
        select process_id, max(start_ns) as sampled_ns from samples where outside_window is null group by all
    ) using (process_id)
    union all
    select null, rank, attempt, null, host, 'main', state, task, null, null from ranks where process_id is null
)
order by min(rank) over (partition by host), host, rank, attempt, role <> 'main', pid, start_ns
