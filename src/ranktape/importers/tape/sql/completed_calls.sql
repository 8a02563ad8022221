-- The deferred CUDA calls, with what their GPU work shows. A launch that ran was not captured: the
-- capture was another stream's. A call that came as an activity record lacks its kernel's name.
with work as (
    select process_id, correlation_id, any_value(name) filter (is_kernel) as kernel
    from (
        select process_id, correlation_id, name, graph_node_id is null as is_kernel
        from (from kernels union all by name from deferred_kernels)
        union all
        select process_id, correlation_id, null, false from gpu_ranges where kind = 'graph'
    )
    semi join deferred_ranges using (process_id, correlation_id)
    group by all
)
select calls.* replace (
    coalesce(calls.kernel, if(category_name is not null, work.kernel, null)) as kernel,
    if(category_name = 'captured' and work.process_id is not null, 'launch', category_name)
        as category_name
)
from deferred_ranges as calls
left join work on calls.process_id = work.process_id and calls.correlation_id = work.correlation_id
-- The runtime does its work through the driver, under the same id. That is one call.
anti join (from deferred_ranges where domain = 'runtime') as outer_call
    on calls.domain = 'driver' and calls.process_id = outer_call.process_id
    and calls.correlation_id = outer_call.correlation_id
order by calls.process_id, calls.start_ns
