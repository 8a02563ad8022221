with kernels as (
    select node_id, sum(total_gpu_ns)::bigint as all_ns, sum(calls)::bigint as launched,
        coalesce(sum(total_gpu_ns) filter (uses_tc), 0)::bigint as tc_ns,
        coalesce(sum(calls) filter (uses_tc), 0)::bigint as tc_launched,
        string_agg(distinct short_name, ', ' order by short_name) filter (uses_tc) as tc_names,
        string_agg(distinct short_name, ', ' order by short_name) filter (uses_tc is not true) as other_names
    from dlprof_kernels
    where kind = 'kernel'
    group by node_id
)
select op_id as "Op ID", name as "Op Name", pass as "Direction", type as "Op Type", uses_tc as "Uses TC",
    all_ns as "Total GPU Time (ns)", tc_ns as "TC GPU Time (ns)", all_ns - tc_ns as "Non-TC GPU Time (ns)",
    100 * tc_ns / greatest(all_ns, 1) as "TC Utilization (%)", launched as "Total Kernel Count",
    tc_launched as "TC Kernel Count", tc_names as "TC Kernel Names",
    launched - tc_launched as "Non-TC Kernel Count", other_names as "Non-TC Kernel Names"
from kernels join dlprof_nodes using (node_id)
order by all_ns desc, node_id
