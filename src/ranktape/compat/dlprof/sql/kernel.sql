select k.name as "Kernel Name", op_id as "Op ID", n.name as "Op Name", pass as "Direction",
    k.uses_tc as "Uses TC",
    k.total_gpu_ns as "Total GPU Time (ns)", k.total_gpu_ns / k.calls as "Avg GPU Time (ns)",
    k.min_gpu_ns as "Min GPU Time (ns)", k.max_gpu_ns as "Max GPU Time (ns)",
    coalesce(total_api_ns, 0) as "Total API Time (ns)",
    coalesce(total_api_ns, 0) / greatest(launches, 1) as "Avg API Time (ns)",
    coalesce(min_api_ns, 0) as "Min API Time (ns)", coalesce(max_api_ns, 0) as "Max API Time (ns)"
from dlprof_kernels as k join dlprof_nodes as n using (node_id)
order by k.total_gpu_ns desc, node_id, k.name
