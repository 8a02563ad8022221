with ops as (
    select case
        when uses_tc then 'Ops using TC' when is_eligible then 'Ops eligible for TC but not using'
        else 'All other ops'
    end as label, total_gpu_ns as gpu_ns, total_cpu_ns as cpu_ns, 1 as counted
    from dlprof_nodes
),
kernels as (
    select case
        when uses_tc then 'Kernels using TC' when kind in ('memcpy', 'memset') then 'Memory'
        else 'All other kernels'
    end as label, total_gpu_ns as gpu_ns, total_api_ns as cpu_ns, calls as counted
    from dlprof_kernels
)
select label, sum(gpu_ns)::bigint, coalesce(sum(cpu_ns), 0)::bigint, sum(counted)::bigint
from (from ops union all from kernels)
group by label
