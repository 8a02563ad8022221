-- The deferred GPU work. A flush that is forced after a stall takes the running work before its
-- end, which CUPTI never gives. If the GPU went on, it had ended by the first sign of that.
with cut as materialized (
    select work.*, stall_ns
    from (
        select place, process_id, device, context, stream, correlation_id,
            coalesce(given.start_ns, running.start_ns) as start_ns, given.start_ns is null as is_inferred
        from deferred_work as given left join running_work as running using (place)
        where coalesce(given.start_ns, running.start_ns) is not null
    ) as work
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
),
ended as materialized (
    -- A sign from before the stall means that something else cut the work short.
    select cut.*, if(at_ns > stall_ns, at_ns, null) as end_ns
    from cut left join (select place, min(at_ns) as at_ns from signs group by all) using (place)
),
begun as (
    -- Work that was launched behind an earlier stall's began only once that had ended.
    select this.place, this.is_inferred, this.end_ns, greatest(this.start_ns, max(earlier.end_ns)) as start_ns
    from ended as this
    left join ended as earlier on this.is_inferred and earlier.process_id = this.process_id
        and earlier.device = this.device and earlier.place <> this.place
        and earlier.correlation_id <= this.correlation_id and earlier.stall_ns <= this.stall_ns
    group by this.place, this.is_inferred, this.start_ns, this.end_ns, this.stall_ns
    having count(earlier.place) = count(*) filter (earlier.end_ns <= this.stall_ns)
)
select work.* replace (begun.start_ns as start_ns, begun.end_ns as end_ns), is_inferred
from deferred_work as work left join begun using (place)
