-- All that ran on the GPUs. `kind` is 0 for compute, 1 for communication and 2 for a copy. The low
-- half of a graph node's id counts up in the order of capture. A copy into pageable memory returns
-- only when it is done. One under 64 KiB gains nothing from pinning.
select process_id, coalesce(device, 0) as device, kind, coalesce(correlation_id, -1) as correlation_id,
    coalesce(graph_node_id & 4294967295, 0) as node, start_ns, end_ns, is_awaited, is_pageable
from (
    select process_id, device, is_communication(name)::tinyint as kind, correlation_id, graph_node_id,
        start_ns, end_ns, false as is_awaited, false as is_pageable
    from kernels
    union all
    select process_id, device, 0, correlation_id, null, start_ns, end_ns, false, false from gpu_ranges
    where kind in ('graph', 'queued')
    union all
    select process_id, device, 2, correlation_id, graph_node_id, start_ns, end_ns,
        coalesce(target_memory = 'Pageable', false),
        coalesce('Pageable' in (source_memory, target_memory) and bytes >= 65536, false)
    from memops
)
where end_ns >= start_ns and $condition
order by process_id, start_ns, correlation_id, node
