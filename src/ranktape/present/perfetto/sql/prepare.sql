-- Everything with a start and an end, as slices of tracks, in the order in which it is written.
create or replace temp view unordered as
with gpu_work as (
    select *, 'kernel' as kind from kernels
    union all by name from memops
    union all by name from gpu_ranges
),
calls as (
    select process_id, correlation_id, min(start_ns) as call_start
    from ranges where kind = 'cuda_api' and correlation_id is not null
    group by all
),
-- One arrow for each piece of launched work. A launch's arrows have consecutive numbers.
on_gpus as materialized (
    select *, if(
        call_start is not null and kind <> 'sync',
        row_number() over (order by kind = 'sync', process_id, correlation_id, start_ns, stream),
        null
    ) as flow
    from gpu_work left join calls using (process_id, correlation_id)
    where start_ns is not null
),
arrows as (
    select process_id, correlation_id, call_start, min(flow) as flow, count(*) as flows
    from on_gpus where flow is not null
    group by all
),
everything as (
    select ranges.process_id, tid, kind as category, depth,
        concat(if(kind = 'nvtx', domain || ':', null), name) as name,
        start_ns, end_ns, style = 'mark' as is_mark, flow, flows, ranges.correlation_id, shapes,
        dtypes, payload,
        case
            when kind in ('overhead', 'backend') then concat(kind, ' ', tid)
            when kind = 'nvtx' and style = 'startend' then concat('start/end ranges ', tid)
        end as label
    from ranges
    left join arrows
        on arrows.process_id = ranges.process_id and arrows.correlation_id = ranges.correlation_id
        and call_start = start_ns
    union all by name
    select process_id, if(kind = 'annotation', 'gpu_annotation', kind) as category, name, start_ns,
        end_ns, flow, 1 as flows, correlation_id, bytes, payload, registers,
        grid_x || ', ' || grid_y || ', ' || grid_z as grid,
        block_x || ', ' || block_y || ', ' || block_z as block,
        concat(
            'GPU ', device, ' stream ' || stream,
            case kind when 'annotation' then ' annotations' when 'sync' then ' synchronisation' end
        ) as label
    from on_gpus
    union all by name
    select process_id, 'step' as category, concat('step ', step) as name, start_ns, end_ns,
        'Steps' as label
    from steps
)
select * replace (
    coalesce(name, '') as name, coalesce(is_mark, false) as is_mark,
    if(label is null, coalesce(tid, 0), null) as tid
)
from everything;

create or replace temp table tracks as
select *, row_number() over (order by process_id, label, tid) as track
from (select distinct process_id, label, tid from unordered);

create or replace temp table names as
select name, row_number() over () as name_id
from (select name from unordered union select category from unordered);

create or replace temp table slices as
select unordered.* exclude (process_id, label, tid, name, category), track, own.name_id,
    kinds.name_id as category_id
from unordered
join tracks on tracks.process_id = unordered.process_id
    and tracks.label is not distinct from unordered.label
    and tracks.tid is not distinct from unordered.tid
join names as own on own.name = unordered.name
join names as kinds on kinds.name = category
order by track, start_ns, end_ns desc nulls first, category <> 'annotation', depth;

create or replace temp table counters as
select *, row_number() over (order by process_id, device, name, unit) as counter
from (select distinct process_id, device, name, unit from metrics);
