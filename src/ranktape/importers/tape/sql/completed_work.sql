-- The deferred GPU work of one table. A flush that is forced after a stall takes the running work
-- before its end, which CUPTI never gives. If the GPU went on, it had ended by the first sign of that.
with cut as materialized (
    select work.*, stall_ns, row_number() over () as place
    from deferred_$table as work
    asof left join stalls on work.process_id = stalls.process_id and work.start_ns <= stall_ns
),
signs as (
    -- The next work on its stream
    select place, next.start_ns as at_ns
    from cut join (
        select process_id, context, stream, start_ns from kernels
        union all select process_id, context, stream, start_ns from memops
        union all select process_id, context, stream, start_ns from gpu_ranges where kind = 'graph'
    ) as next using (process_id, context, stream)
    where stall_ns is not null and next.start_ns > cut.start_ns
    union all
    select place, sync.end_ns
    from cut join gpu_ranges as sync using (process_id, context)
    where sync.end_ns > stall_ns
        and (sync.name = 'Context sync' or sync.name = 'Stream sync' and sync.stream = cut.stream)
    union all
    -- The return of a call that the stall had blocked, such as a copy, or a launch into a full queue
    select place, call.end_ns
    from cut join ranges as call using (process_id)
    where call.kind = 'cuda_api' and call.result = 0 and call.end_ns - call.start_ns > 50e6
        and stall_ns between call.start_ns and call.end_ns
)
-- A sign from before the stall means that something else cut the work short.
select cut.* exclude (stall_ns, place) replace (if(at_ns > stall_ns, at_ns, null) as end_ns)
from cut left join (select place, min(at_ns) as at_ns from signs group by all) using (place)
