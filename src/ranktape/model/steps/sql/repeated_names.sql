-- The names that might mark each process's steps.
with counted as (
    select process_id, 'range' as source, without_arguments(name) as name, sum(calls) as calls,
        min(start_ns) as first_ns, max(end_ns) as last_ns,
        bool_or(kind = 'annotation' and detail is not distinct from 'step') as is_step
    from tallied_ranges()
    where end_ns is not null and $condition
        and ($any_kind or kind in ('nvtx', 'annotation', 'mpi') or detail = 'annotation'
            or kind = 'other' and style = 'pushpop' and domain is distinct from 'framework')
    group by all
    union all
    select process_id, 'kernel', name, count(*), min(start_ns), max(end_ns), false from kernels
    where end_ns is not null and $condition
    group by all
),
bare as (
    select process_id, source, if(source = 'range', bare_name(name), name) as name,
        sum(calls)::bigint as calls, min(first_ns) as first_ns, max(last_ns) as last_ns,
        bool_or(is_step) as is_step
    from counted
    group by all
),
-- There may be millions that come once. They count only towards the recording's extent.
repeated as (
    select process_id, source,
        if(calls > 1 or is_step or list_contains($kept, name) or regexp_full_match(name, $phases, 'i'), name, null) as name,
        max(calls) as calls, min(first_ns) as first_ns, max(last_ns) as last_ns,
        bool_or(is_step) as is_step
    from bare
    group by all
)
select process_id, source, name, calls, first_ns, last_ns,
    (last_ns - first_ns) / greatest(max(last_ns) over alike - min(first_ns) over alike, 1) as reach,
    is_step
from repeated
window alike as (partition by process_id, source)
qualify name is not null
order by process_id, calls, last_ns desc, name
