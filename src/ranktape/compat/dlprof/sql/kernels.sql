-- Each kernel of each node, in the chosen iterations.
create or replace temp table dlprof_kernels as
select node_id, kind, name, min(short_name) as short_name, bool_or(tensor_cores) as uses_tc,
    count(*) as calls, count(api_ns) as launches, sum(gpu_ns) filter (is_eligible)::bigint as eligible_ns,
    sum(columns('^(gpu|api)_ns$'))::bigint as "total_\0", min(columns('^(gpu|api)_ns$')) as "min_\0",
    max(columns('^(gpu|api)_ns$')) as "max_\0"
from (
    select *, coalesce(end_ns - start_ns, 0) as gpu_ns, launch_end_ns - launch_start_ns as api_ns
    from op_kernels
    where $chosen
)
group by node_id, kind, name
