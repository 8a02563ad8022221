-- What starts in one stretch of some processes, as slices in the order in which they are written.
with gpu_work as (
    -- Perfetto draws an arrow between the two slices that carry one id. Being a hash, it is the
    -- same in the stretch that has the launch and in the one that has the work.
    select *, if(
        correlation_id is not null and kind <> 'sync',
        hash(process_id, correlation_id, kind, stream, start_ns, end_ns) | 1, null
    ) as flow
    from (
        select *, 'kernel' as kind from kernels
        union all by name from memops
        union all by name from gpu_ranges
    )
    where $condition
),
arrows as (
    select process_id, correlation_id, call_start, list(flow) as flows
    from gpu_work
    join (
        select process_id, correlation_id, min(start_ns) as call_start
        from ranges where kind = 'cuda_api' and $condition
        group by all
    ) using (process_id, correlation_id)
    where flow is not null
    group by all
),
everything as (
    select process_id, tid, kind as category, depth,
        concat(if(kind = 'nvtx', domain || ':', null), name) as name,
        start_ns, end_ns, style = 'mark' as is_mark, flows, correlation_id, shapes, dtypes, payload,
        case
            when kind in ('overhead', 'backend') then concat(kind, ' ', tid)
            when kind = 'nvtx' and style = 'startend' then concat('start/end ranges ', tid)
        end as label
    from (from ranges where $condition)
    left join (select * rename (call_start as start_ns) from arrows)
        using (process_id, correlation_id, start_ns)
    union all by name
    select process_id, if(kind = 'annotation', 'gpu_annotation', kind) as category, name, start_ns,
        end_ns, if(flow is null, null, [flow]) as flows, correlation_id, bytes, payload, registers,
        grid_x || ', ' || grid_y || ', ' || grid_z as grid,
        block_x || ', ' || block_y || ', ' || block_z as block,
        concat(
            'GPU ', device, ' stream ' || stream,
            case kind when 'annotation' then ' annotations' when 'sync' then ' synchronisation' end
        ) as label
    from gpu_work
    union all by name
    select process_id, 'step' as category, concat('step ', step) as name, start_ns, end_ns,
        'Steps' as label
    from step_bounds where $condition
    union all by name
    select process_id, 'sched' as category, if(name = 'running', 'on CPU ' || cpu, name) as name,
        start_ns, end_ns, concat('Scheduling ', tid) as label
    from thread_states where $condition
    union all by name
    -- A dump has only the moment of each call.
    select process_id, 'collective' as category, concat(name, ' #' || seq, ' (', state, ')') as name,
        start_ns, start_ns as end_ns, true as is_mark, bytes, concat('Group ', group_name) as label
    from collectives where state is not null and $condition
)
select *, hash(process_id, label, tid) as track
from (
    select * replace (
        coalesce(is_mark, false) as is_mark, if(label is null, coalesce(tid, 0), null) as tid
    )
    from everything
    where $within
)
order by track, start_ns, end_ns desc nulls first, category <> 'annotation', depth
