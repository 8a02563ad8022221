-- What every report starts from: the chosen events, timed from the job's start. `part` is the rank
-- where a report is by rank, and otherwise null.
nvtx_events as not materialized (
    select $part as part, process_id, pid & $id_mask as pid, tid & $id_mask as tid, domain, name,
        style, end_tid, start_ns - $origin as start_ns, end_ns - $origin as end_ns, range_id,
        attempt, rank, end_ns - start_ns as duration
    from ($as_nvtx)
    where $in_window and $on_thread
),
-- A range with no end lasts until the time that answers.py gives, and is left out if there is none.
nvtx_and_marks as not materialized (
    select * replace (
            coalesce(end_ns, $nvtx_end) as end_ns, coalesce(duration, $nvtx_end - start_ns) as duration
        ),
        concat(domain, ':', name) as label,
        case style when 'pushpop' then 'PushPop' else 'StartEnd' end as style_name
    from nvtx_events
    where nvtx_events.duration is not null or style = 'mark' or $nvtx_end > start_ns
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
    where end_ns is not null and $in_window
),
memory_work as not materialized (
    select $part as part,
        * replace (pid & $id_mask as pid, start_ns - $origin as start_ns, end_ns - $origin as end_ns),
        end_ns - start_ns as duration
    from memops
    where end_ns is not null and $in_window
),
gpu_work as not materialized (
    select part, process_id, pid, device, context, correlation_id, start_ns, end_ns
    from plain_kernels
    union all
    select part, process_id, pid, device, context, correlation_id, start_ns, end_ns
    from memory_work
),

-- The ranges that end on the thread where they start, each with an id.
numbered as not materialized (
    from (select *, $range_id as id, hash(domain, name, style) as label_key from nvtx_and_marks)
    where style in ($nested_styles) and end_tid is null
),
labels as (select distinct label_key, label, style_name from numbered),
-- The tables `innermost`, `family_tree` and `kernels_in_ranges` come from containment.py.
projected as (
    select *, gpu_end - gpu_start as gpu_duration
    from family_tree join labels using (label_key)
    where operations > 0
),
stacks as (
    select id, ':' || id as stack from family_tree where parent_id is null
    union all
    select child.id, stack || ':' || child.id
    from family_tree as child join stacks on child.parent_id = stacks.id
),
prefixed_kernels as (
    select plain_kernels.* replace (concat(range_name || '/', name) as name)
    from plain_kernels
    left join (
        select innermost.process_id, innermost.id as correlation_id, min(name) as range_name
        from innermost join numbered on numbered.id = innermost.range_id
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

-- For the rules: copies and memsets, with their calls.
called_memory_work as not materialized (
    select work.*, symbol
    from memory_work as work join all_calls as call using (process_id, correlation_id)
    where call.kind = 'cuda_api'
),
-- nsys takes a graph that was traced as a whole for idle time. That is kept only for its own files.
occupying as not materialized (
    from gpu_work
    union all
    select $part as part, process_id, pid & $id_mask, device, context, correlation_id,
        start_ns - $origin, end_ns - $origin
    from gpu_ranges
    where kind = 'graph' and end_ns is not null and $in_window
        and process_id in (select process_id from processes where 'nsys_answers' not in capabilities)
),
-- When each process's GPU was busy, or the profiler kept it from being so.
device_spans as materialized (
    select part, process_id, pid, device,
        arg_max(context, (end_ns, context)) as context, min(start_ns) as start_ns,
        max(end_ns) as end_ns
    from occupying
    where start_ns > 0
    group by all
),
busy as materialized (
    select process_id, device, context, start_ns, end_ns
    from occupying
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
