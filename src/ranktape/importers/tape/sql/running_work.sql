-- The start of what each GPU was running when a flush was forced. CUPTI gives that work no times,
-- like all the work behind it. It is the first that was launched, since none waits for later work.
with untimed as materialized (
    select work.*, stall_ns
    from (
        select place, process_id, work.device, work.context, work.stream, correlation_id,
            graph_node_id, launch.start_ns as launched_ns
        from deferred_work as work join ranges as launch using (process_id, correlation_id)
        where work.start_ns is null and work.kind is distinct from 'sync' and launch.kind = 'cuda_api'
    ) as work
    asof join stalls on work.process_id = stalls.process_id and launched_ns <= stall_ns
),
timed as (
    select process_id, device, context, stream, correlation_id, end_ns
    from (from kernels union all by name from memops union all by name from gpu_ranges where kind = 'graph')
    -- This leaves few rows of a long run that hung or exited with its GPU busy.
    where end_ns >= (select min(launched_ns) from untimed)
),
ended as (
    select done.process_id, stall_ns, context, stream, max(correlation_id) as last_id
    from (
        from timed
        union all by name
        select process_id, context, stream, correlation_id, end_ns
        from gpu_ranges where name in ('Context sync', 'Stream sync')
        union all by name
        select process_id, sync.context, sync.stream, correlation_id, call.end_ns
        from deferred_gpu_ranges as sync join ranges as call using (process_id, correlation_id)
        where sync.name in ('Context sync', 'Stream sync') and call.kind = 'cuda_api'
    ) as done
    asof join stalls on done.process_id = stalls.process_id and end_ns <= stall_ns
    group by all
),
earliest as (
    select * from untimed
    -- CUPTI also fails to time some work that did end.
    anti join ended on ended.process_id = untimed.process_id and ended.stall_ns = untimed.stall_ns
        and ended.context = untimed.context and last_id > correlation_id
        and coalesce(ended.stream = untimed.stream, true)
    qualify 1 = row_number() over (
        partition by process_id, device, stall_ns
        order by correlation_id, graph_node_id, launched_ns, place
    )
)
-- It is taken to have waited for the earlier work of other streams too, as a collective does.
select place, greatest(launched_ns, max(end_ns)) as start_ns
from earliest
left join timed on timed.process_id = earliest.process_id and timed.device = earliest.device
    and timed.correlation_id <= earliest.correlation_id and end_ns between launched_ns and stall_ns
group by place, launched_ns
