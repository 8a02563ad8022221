-- What every report starts from: the chosen events, timed from the job's start. `part` is the rank
-- where a report is by rank, and otherwise null.
nvtx_events as not materialized (
    select $part as part, process_id, pid & $id_mask as pid, tid & $id_mask as tid, domain, name,
        style, end_tid, start_ns - $origin as start_ns, end_ns - $origin as end_ns, range_id,
        attempt, rank
    from ($as_nvtx)
    where $in_window and $on_thread
),
-- As in nsys, a range with no end lasts until the last NVTX event.
nvtx_and_marks as not materialized (
    select * replace (coalesce(end_ns, $nvtx_end) as end_ns),
        coalesce(end_ns, $nvtx_end) - start_ns as duration,
        concat(domain, ':', name) as label,
        case style when 'pushpop' then 'PushPop' else 'StartEnd' end as style_name
    from nvtx_events
),
nvtx as not materialized (from nvtx_and_marks where style <> 'mark'),
all_calls as not materialized (
    select $part as part, process_id, pid & $id_mask as pid, tid & $id_mask as tid, kind, name,
        detail as symbol, domain, correlation_id, result, start_ns - $origin as start_ns,
        end_ns - $origin as end_ns, end_ns - start_ns as duration,
        $in_window and $on_thread as is_chosen
    from ranges
    where style <> 'mark' and end_ns is not null
),
calls as not materialized (from all_calls where is_chosen),
cuda_calls as not materialized (from calls where kind = 'cuda_api'),
plain_kernels as not materialized (
    select $part as part,
        * replace (
            pid & $id_mask as pid, coalesce($kernel_name, name) as name,
            start_ns - $origin as start_ns, end_ns - $origin as end_ns
        ),
        end_ns - start_ns as duration
    from kernels
    where end_ns is not null and $in_window and $in_process
),
memory_work as not materialized (
    select $part as part,
        * replace (pid & $id_mask as pid, start_ns - $origin as start_ns, end_ns - $origin as end_ns),
        end_ns - start_ns as duration
    from memops
    where end_ns is not null and $in_window and $in_process
),
gpu_work as not materialized (
    select part, process_id, pid, device, context, correlation_id, start_ns, end_ns
    from plain_kernels
    union all
    select part, process_id, pid, device, context, correlation_id, start_ns, end_ns
    from memory_work
),

-- The ranges that end on the thread where they start, each with an id.
numbered as materialized (
    from (select *, $range_id as id from nvtx_and_marks)
    where style in ($nested_styles) and end_tid is null
),
-- Which range contains which launch. Launches are numbered by start within a thread, so a range's
-- candidates are a run of numbers, and no pair is tried in vain.
launches as materialized (
    select *, row_number() over (order by process_id, tid, start_ns) as number
    from (
        select process_id, tid, correlation_id, start_ns, end_ns
        from $launching_calls semi join gpu_work using (process_id, correlation_id)
        where kind = 'cuda_api'
    )
),
launch_starts as materialized (
    select process_id, tid, start_ns, min(number) as first, max(number) as last
    from launches
    group by all
),
launched_in as materialized (
    select candidates.id, launches.process_id, correlation_id, launches.number
    from (
        select id, numbered.end_ns, unnest(generate_series(low.first, high.last)) as number
        from numbered
        asof join launch_starts as low
            on numbered.process_id = low.process_id and numbered.tid = low.tid
            and numbered.start_ns <= low.start_ns
        asof join launch_starts as high
            on numbered.process_id = high.process_id and numbered.tid = high.tid
            and numbered.end_ns >= high.start_ns
    ) as candidates
    join launches using (number)
    where launches.end_ns <= candidates.end_ns
),
-- Kernels named `range/kernel` after the range that began last around their launch.
kernels_in_ranges as (
    select plain_kernels.* replace (concat(range_name || '/', name) as name)
    from plain_kernels
    left join (
        select launched_in.process_id, correlation_id,
            arg_max(name, (start_ns, -end_ns, id)) as range_name
        from launched_in join numbered using (id)
        group by all
    ) using (process_id, correlation_id)
),
named_kernels as not materialized (from $kernels),
executions as not materialized (
    select kernel.*, call.tid, call.name as call_name, call.start_ns as call_start,
        call.end_ns as call_end, call.duration as calling,
        case when kernel.start_ns >= call.end_ns then kernel.start_ns - call.end_ns end as queued,
        greatest(kernel.end_ns, call.end_ns) - call.start_ns as total
    from named_kernels as kernel
    join cuda_calls as call using (process_id, correlation_id)
),

-- A range's parent is the shortest one around it on its thread, found by runs of numbers again.
-- Of two with the same times the earlier id is the parent, where nsys would drop both.
in_order as materialized (
    select id, process_id, tid, start_ns, end_ns,
        row_number() over (order by process_id, tid, start_ns, end_ns desc, id) as number
    from numbered
),
parents as materialized (
    select inner_range.id, arg_min(around.id, (around.duration, -around.own_number)) as parent_id
    from (
        select outer_range.id, outer_range.end_ns, outer_range.number as own_number,
            outer_range.end_ns - outer_range.start_ns as duration,
            unnest(generate_series(outer_range.number + 1, high.last)) as number
        from in_order as outer_range
        asof join (select process_id, tid, start_ns, max(number) as last from in_order group by all)
            as high
            on outer_range.process_id = high.process_id and outer_range.tid = high.tid
            and outer_range.end_ns >= high.start_ns
    ) as around
    join in_order as inner_range using (number)
    where inner_range.end_ns <= around.end_ns
    group by inner_range.id
),
tree as (
    select id, null::bigint as parent_id, 0 as level, ':' || id as stack
    from numbered anti join parents using (id)
    union all
    select parents.id, parents.parent_id, level + 1, stack || ':' || parents.id
    from parents join tree on parents.parent_id = tree.id
),
-- Each range as the GPU saw it: from the first to the last of the work that it launched.
spans as materialized (
    select id, min(start_ns) as gpu_start, max(end_ns) - min(start_ns) as gpu_duration,
        count(distinct correlation_id) as operations
    from launched_in join gpu_work using (process_id, correlation_id)
    group by id
),
projected as (
    select * replace (coalesce(children, 0) as children)
    from spans
    join numbered using (id)
    join tree using (id)
    left join (
        select parent_id as id, count(*) as children from spans join parents using (id) group by 1
    ) using (id)
),

-- For the rules: when each process's GPU was busy, or the profiler kept it from being so.
device_spans as materialized (
    select part, process_id, pid, device,
        arg_max(context, (end_ns, context)) as context, min(start_ns) as start_ns,
        max(end_ns) as end_ns
    from gpu_work
    where start_ns > 0
    group by all
),
busy as materialized (
    select process_id, device, context, start_ns, end_ns
    from gpu_work
    where start_ns > 0
    union all
    select process_id, device, context, calls.start_ns, calls.end_ns
    from calls join device_spans using (process_id)
    where kind = 'overhead' and calls.start_ns > device_spans.start_ns
        and calls.end_ns < device_spans.end_ns
        and name in (
            'CUDA profiling data flush overhead', 'CUDA profiling stop overhead',
            'CUDA profiling overhead'
        )
)
