select
    process_id, name, start_ns, end_ns, device, context, stream, correlation as correlation_id,
    grid[1] as grid_x, grid[2] as grid_y, grid[3] as grid_z,
    block[1] as block_x, block[2] as block_y, block[3] as block_z,
    "registers per thread" as registers,
    "shared memory" as static_shared_bytes,
    nullif("graph node id", 0) as graph_node_id,
    payload
from placed
where kind = 'kernel'
