select process_id, 'kernel' as kind, name, short_name, device, stream, correlation_id, start_ns, end_ns,
    registers, grid_x, grid_y, grid_z, block_x, block_y, block_z
from kernels
union all by name
select process_id, kind, name, device, stream, correlation_id, start_ns, end_ns from memops
union all by name
select process_id, kind, 'graph' as name, device, stream, correlation_id, start_ns, end_ns from gpu_ranges
where kind = 'graph'
