-- All that ran on the GPUs. `kind` is 0 for compute, 1 for communication and 2 for a copy. The low
-- half of a graph node's id counts up in the order of capture.
select process_id, coalesce(device, 0) as device, kind, coalesce(correlation_id, -1) as correlation_id,
    coalesce(graph_node_id & 4294967295, 0) as node, start_ns, end_ns
from (
    select process_id, device, is_communication(name)::tinyint as kind, correlation_id, graph_node_id,
        start_ns, end_ns
    from kernels
    union all
    select process_id, device, 0, correlation_id, null, start_ns, end_ns from gpu_ranges
    where kind = 'graph'
    union all
    select process_id, device, 2, correlation_id, graph_node_id, start_ns, end_ns from memops
)
where end_ns >= start_ns and $condition
order by process_id, start_ns
