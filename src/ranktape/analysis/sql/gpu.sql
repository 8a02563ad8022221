-- Each rank's GPU work, its helpers' included. Work that overlaps adds up.
with work as (
    select rank, attempt, process_id, device, true as is_kernel, end_ns - start_ns as duration
    from kernels
    union all
    select rank, attempt, process_id, device, false, end_ns - start_ns from memops
)
select
    rank,
    if(rank is null, pid, null) as pid,
    list_sort(list(distinct concat(coalesce(name, 'GPU'), ' (', device, ')'))) as devices,
    sum(kernels) as kernels,
    sum(kernel_ns) / 1e6 as kernel_ms,
    sum(memop_ns) / 1e6 as memop_ms
from (
    select rank, process_id, device, count(*) filter (is_kernel) as kernels,
        coalesce(sum(duration) filter (is_kernel), 0) as kernel_ns,
        coalesce(sum(duration) filter (not is_kernel), 0) as memop_ns
    from work
    where attempt = $attempt
    group by all
)
left join (select process_id, device, name from devices) using (process_id, device)
join (select process_id, pid from processes) using (process_id)
group by 1, 2
order by 1, 2
