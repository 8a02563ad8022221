-- Each stretch for which a thread ran, or was preempted. A thread's last switch begins none.
create view thread_states as
from (
    select * replace (lead(start_ns) over thread as end_ns), lead(name) over thread as next
    from context_switches
    window thread as (partition by process_id, tid order by start_ns)
)
where name in ('running', 'preempted') and next <> 'unknown'
