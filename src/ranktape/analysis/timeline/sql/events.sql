-- Everything on a thread or a stream. `track`, `a` and `b` are a TrackKey. `more` names further columns.
select process_id, if(kind = 'python', 4, 3) as track, coalesce(tid, 0) as a, 0 as b,
    case
        when kind in ('data', 'backward', 'optimizer', 'gc', 'module', 'cuda_api', 'checkpoint', 'evaluation') then kind
        when kind = 'restore' then 'checkpoint'
        when kind in ('step', 'call') then 'call'
        when kind = 'sleep' then 'asleep'
        when kind = 'op' then if(detail = 'backward', 'backward', if(detail is null, 'op', 'range'))
        when kind in ('collective', 'backend', 'mpi') then 'communication'
        when kind = 'nvtx' and starts_with(name, 'aten::') then 'op'
        when kind = 'nvtx' and starts_with(name, 'autograd::engine') then 'backward'
        when kind in ('nvtx', 'annotation', 'python', 'callback', 'request', 'prefill', 'decode', 'compile') then 'range'
        when kind in ('cublas', 'cudnn') then 'cuda_api'
        else 'other'
    end as category,
    if(kind = 'nvtx', without_arguments(name), name) as name, start_ns, end_ns, correlation_id $more
from ranges
where $on_hosts
union all
select process_id, 5, coalesce(device, 0), coalesce(stream, 0), if(is_communication(name), 'communication', 'kernel'),
    name, start_ns, end_ns, correlation_id $more
from kernels
union all
select process_id, 5, coalesce(device, 0), coalesce(stream, 0), 'copy', name, start_ns, end_ns, correlation_id $more
from memops
union all
select process_id, if(kind = 'graph', 5, 6), coalesce(device, 0), coalesce(stream, 0),
    case kind when 'graph' then 'kernel' when 'sync' then 'other' else 'range' end, name, start_ns, end_ns,
    correlation_id $more
from gpu_ranges
union all
select process_id, 9, coalesce(tid, 0), 0, name,
    if(name = 'running', 'on CPU ' || cpu, name), start_ns, end_ns, null $more
from thread_states
where $on_hosts
