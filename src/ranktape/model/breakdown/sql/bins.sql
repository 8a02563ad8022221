-- What begins in each short stretch of a process, with the correlation ids of its work and calls.
with events as (
    select start_ns, end_ns, correlation_id, if(kind = 'cuda_api', 'call', 'range') as kind
    from ranges where $condition
    union all select start_ns, end_ns, correlation_id, 'work' from kernels where $condition
    union all select start_ns, end_ns, correlation_id, 'work' from memops where $condition
    union all select start_ns, end_ns, correlation_id, 'work' from gpu_ranges
    where kind in ('graph', 'queued') and $condition
)
select start_ns >> $shift as bin,
    count(*) filter (kind <> 'work') as ranges,
    count(*) filter (kind = 'work') as kernels,
    coalesce(min(correlation_id) filter (kind = 'work' and correlation_id > 0), $never) as first_work,
    coalesce(max(correlation_id) filter (kind = 'work' and correlation_id > 0), -1) as last_work,
    coalesce(min(correlation_id) filter (kind = 'call' and correlation_id > 0), $never) as first_call,
    coalesce(max(correlation_id) filter (kind = 'call' and correlation_id > 0), -1) as last_call,
    coalesce(max(end_ns) filter (kind = 'call'), -$never) as returned_ns
from events
where end_ns >= start_ns
group by all
order by bin
