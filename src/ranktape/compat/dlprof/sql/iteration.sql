-- A row for each launch. The long texts are looked up afterwards, so that the sort is of numbers.
with launched as (
    select * exclude (kind, name, short_name), (hash(kind, name) >> 1)::bigint as name_key
    from op_kernels
    where $condition
)
select launched.step, launched.node_id, name_key, device, launched.start_ns - $origin as start_ns,
    launched.end_ns - launched.start_ns as gpu_ns, launch_start_ns - $origin as launch_ns,
    launch_end_ns - launch_start_ns as api_ns, tensor_cores, columns('^(grid|block)_'),
    coalesce(product_dtypes, dtypes) as dtypes, coalesce(product_shapes, shapes) as shapes,
    product_arguments, rank
from launched
left join (
    select call_id, shapes, dtypes from op_calls where $condition and shapes is not null and gpu_ns > 0
) using (call_id)
order by launched.step, rank, process_id, coalesce(launch_ns, start_ns), start_ns
