-- What each name takes in a step of each track in `step_windows`. A kernel is in the step that its
-- GPU was in, and a range in the step that its thread was in.
with events as (
    select process_id, null as device, tid, kind, without_arguments(name) as name, start_ns, end_ns
    from ranges
    where $condition and (
        kind in ('module', 'op', 'annotation', 'nvtx', 'data', 'optimizer', 'gc', 'cuda_api', 'osrt')
        -- Under TensorFlow's and JAX's profilers, Python's calls are often all that marks the loop.
        or kind = 'python' and detail = 'function'
    )
    union all
    select process_id, device, null, 'kernel', name, start_ns, end_ns from kernels
    where not is_communication(name) and $condition
    union all
    select process_id, device, null, 'copy', name, start_ns, end_ns from memops where $condition
),
by_step as (
    select track, step, place, kind, name, sum(events.end_ns - events.start_ns)::double as ns, count(*) as calls
    from events
    asof join step_windows as windows
        on events.process_id = windows.process_id and coalesce(events.device, -1) = windows.device
        and events.start_ns >= windows.start_ns
    where events.end_ns <= windows.end_ns and (kind <> 'osrt' or events.tid = windows.tid)
    group by all
),
by_bare_name as (
    select track, step, place, kind, if(kind in ('nvtx', 'annotation', 'op'), bare_name(name), name) as name,
        sum(ns) as ns, sum(calls) as calls
    from by_step
    group by all
),
places as (
    select track, place, count(distinct step) as own_steps,
        sum(count(distinct step)) over (partition by track) as steps,
        count(*) over (partition by track) as period
    from step_windows
    group by track, place
),
by_place as (
    select track, place, kind, name, sum(ns) as ns, sum(ns * ns) as squares, sum(calls) as calls
    from by_bare_name
    group by all
)
select track, kind, name, sum(ns / own_steps) / period as mean_ns,
    sum(calls / own_steps) / period as calls,
    greatest(sum(squares - ns * ns / own_steps) / steps, 0) as variance
from by_place
join places using (track, place)
group by track, kind, name, steps, period
