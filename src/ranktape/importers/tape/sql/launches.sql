-- For each process: how its launches and its GPU work fit together. A graph may hold no work, so
-- only a kernel's launch is surely owed a record.
with work as (
    select process_id, correlation_id, min(start_ns) as gpu_start_ns, count(*) as records
    from (
        select process_id, correlation_id, start_ns from kernels
        union all select process_id, correlation_id, start_ns from gpu_ranges where kind = 'graph'
    )
    group by all
),
launches as (
    select process_id, correlation_id, start_ns, range_id, kernel is not null as is_kernel
    from ranges
    where kind = 'cuda_api' and category_name = 'launch' and coalesce(result, 0) = 0
)
select
    process_id,
    count(*) filter (is_kernel) as launches,
    count(*) filter (is_kernel and records is null) as unanswered,
    count(*) filter (gpu_start_ns < start_ns) as early,
    min(start_ns) filter (is_kernel and records is null) as first_unanswered_ns,
    max(start_ns) filter (is_kernel and records is null) as last_unanswered_ns,
    arg_min(range_id, start_ns) filter (is_kernel and records is null) as first_unanswered,
    arg_max(range_id, start_ns) filter (is_kernel) as last_launch
from launches left join work using (process_id, correlation_id)
group by process_id
