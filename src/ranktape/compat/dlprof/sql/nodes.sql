-- Each node's calls in the chosen iterations, from which the larger groups are summed.
create or replace temp table dlprof_nodes as
with calls as (
    select node_id, count(*) as calls, bool_or(is_eligible) as is_eligible,
        coalesce(min(dtype) filter (is_eligible), min(dtype)) as dtype,
        sum(columns('_ns$'))::bigint as "total_\0", min(columns('_ns$')) as "min_\0",
        max(columns('_ns$')) as "max_\0"
    from (
        -- One forward call's backward nodes are one call.
        select node_id, bool_or(is_eligible) as is_eligible,
            coalesce(min(dtype) filter (is_eligible), min(dtype)) as dtype, sum(cpu_ns)::bigint as cpu_ns,
            sum(gpu_ns)::bigint as gpu_ns, sum(greatest(cpu_ns - api_ns, 0))::bigint as overhead_ns,
            sum(gpu_idle_ns)::bigint as gpu_idle_ns
        from op_calls
        where $chosen
        group by node_id, coalesce(forward_call_id, call_id)
    )
    group by node_id
)
select *, case direction when 'forward' then 'fprop' when 'backward' then 'bprop' end as pass,
    node_id in (select node_id from dlprof_kernels where uses_tc) as uses_tc
from op_nodes join calls using (node_id)
