-- Each rank's GPU work, its helpers' included. Work that overlaps adds up.
with work as (
    select rank, attempt, process_id, device, 'kernel' as kind, end_ns - start_ns as duration
    from kernels
    union all
    select rank, attempt, process_id, device, 'memop', end_ns - start_ns from memops
    union all
    select rank, attempt, process_id, device, kind, end_ns - start_ns from gpu_ranges
    where kind = 'graph'
)
select
    rank,
    if(rank is null, pid, null) as pid,
    list_sort(list(distinct concat(coalesce(name, 'GPU'), ' (', device, ')'))) as devices,
    sum(kernels) as kernels,
    sum(kernel_ns) / 1e6 as kernel_ms,
    sum(memop_ns) / 1e6 as memop_ms,
    sum(graph_ns) / 1e6 as graph_ms
from (
    select rank, process_id, device, count(*) filter (kind = 'kernel') as kernels,
        coalesce(sum(duration) filter (kind = 'kernel'), 0) as kernel_ns,
        coalesce(sum(duration) filter (kind = 'memop'), 0) as memop_ns,
        coalesce(sum(duration) filter (kind = 'graph'), 0) as graph_ns
    from work
    where attempt = $attempt
    group by all
)
left join (select process_id, device, name from devices) using (process_id, device)
join (select process_id, pid from processes) using (process_id)
group by 1, 2
order by 1, 2
