-- The whole `collectives` table: PyTorch's calls with what NCCL and the GPU add to them, and then
-- NCCL's calls that PyTorch did not make.
with counted as (
    select *,
        sum((name = 'ncclGroupStart')::int - (name in ('ncclGroupEnd', 'ncclGroupSimulateEnd'))::int)
            over so_far as balance
    from nccl_ranges
    window so_far as (partition by process_id, tid order by start_ns, range_id)
),
grouped as (
    select *, balance > least(0, min(balance) over so_far) as in_group
    from counted
    window so_far as (partition by process_id, tid order by start_ns, range_id)
),
-- A call's kernels are launched in its `window`: the call itself, or the end of its group.
-- A group that ends in a simulation runs nothing.
nccl_calls as (
    select process_id, tid, range_id, start_ns, end_ns, payload, collective,
        communicator_in(payload) as communicator, window_id,
        coalesce(window_name = 'ncclGroupSimulateEnd', false) as is_simulated
    from (
        select *, last_value(if(in_group, null, range_id) ignore nulls) over later as window_id,
            last_value(if(in_group, null, name) ignore nulls) over later as window_name
        from grouped
        window later as (partition by process_id, tid order by start_ns desc, range_id desc)
    )
    join (values
        ('ncclAllReduce', 'all_reduce'), ('ncclAllGather', 'all_gather'),
        ('ncclReduceScatter', 'reduce_scatter'), ('ncclAlltoAll', 'all_to_all'),
        ('ncclBroadcast', 'broadcast'), ('ncclReduce', 'reduce'), ('ncclGather', 'gather'),
        ('ncclScatter', 'scatter'), ('ncclSend', 'send'), ('ncclRecv', 'recv')
    ) as known(name, collective) using (name)
),
owned_calls as materialized (
    select call.*,
        if(call.start_ns <= coalesce(outer_call.enqueued_ns, call.start_ns), outer_call.range_id, null)
            as pytorch_id
    from nccl_calls as call
    asof left join pytorch_collectives as outer_call
        on call.process_id = outer_call.process_id and call.tid = outer_call.tid
        and call.start_ns >= outer_call.start_ns
),
-- Where NCCL's ranges are turned off, PyTorch's call is the window.
parts as materialized (
    select process_id, coalesce(pytorch_id, range_id) as row_id, window_id, communicator
    from owned_calls where not is_simulated
    union all
    select process_id, range_id, range_id, null
    from pytorch_collectives
    anti join (select process_id, pytorch_id as range_id from owned_calls) using (process_id, range_id)
    where backend = 'nccl'
),
windows as materialized (
    select process_id, range_id as window_id, tid, start_ns, end_ns
    from (
        select process_id, range_id, tid, start_ns, end_ns from nccl_ranges
        union all select process_id, range_id, tid, start_ns, enqueued_ns from pytorch_collectives
    )
    semi join (select process_id, window_id as range_id from parts) using (process_id, range_id)
),
launches as materialized (
    select launch.process_id, launch.tid, launch.start_ns, correlation_id,
        if(launch.start_ns <= coalesce(windows.end_ns, launch.start_ns), window_id, null) as window_id
    from (
        from ranges
        where kind = 'cuda_api' and category_name = 'launch' and coalesce(result, 0) = 0
            and regexp_matches(kernel, '^(void |_Z\d+)?nccl')
    ) as launch
    asof left join windows
        on launch.process_id = windows.process_id and launch.tid = windows.tid
        and launch.start_ns >= windows.start_ns
),
-- A non-blocking communicator launches from a thread of its own, after the call has begun.
placed_launches as (
    select process_id, start_ns, correlation_id, window_id from launches where window_id is not null
    union all
    select launch.process_id, launch.start_ns, correlation_id, latest.window_id
    from (from launches where window_id is null) as launch
    asof join windows as latest
        on launch.process_id = latest.process_id and launch.start_ns >= latest.start_ns
    anti join launches as own on own.process_id = latest.process_id and own.window_id = latest.window_id
    where launch.tid <> latest.tid
),
-- On each stream, the latest call up to which all is known to be done. A null stream stands for all.
done as materialized (
    select process_id, context, stream, max(correlation_id) as done_id
    from (
        select process_id, context, stream, correlation_id from kernels where end_ns is not null
        union all
        select process_id, context, if(name = 'Context sync', null, stream), correlation_id
        from gpu_ranges where name in ('Context sync', 'Stream sync') and end_ns is not null
    )
    group by all
),
-- A kernel that is done and has no times says nothing of its collective, least of all that it hangs.
untimed as (
    select process_id, correlation_id from kernels
    semi join done on done.process_id = kernels.process_id and done.context = kernels.context
        and coalesce(done.stream = kernels.stream, true) and done_id > correlation_id
    where end_ns is null
),
window_times as (
    select process_id, window_id, min(correlation_id) as correlation_id,
        min(kernel.start_ns) as gpu_start_ns, max(kernel.end_ns) as gpu_end_ns,
        bool_and(kernel.end_ns is not null) as has_ended
    from placed_launches
    anti join untimed using (process_id, correlation_id)
    left join kernels as kernel using (process_id, correlation_id)
    -- Where CUPTI gave no kernel at all, a missing one is no sign of a hang.
    semi join (select distinct process_id from kernels) using (process_id)
    group by all
),
found as (
    select process_id, row_id as range_id, min(communicator) as communicator,
        min(correlation_id) as correlation_id, min(gpu_start_ns) as gpu_start_ns,
        if(bool_and(has_ended), max(gpu_end_ns), null) as gpu_end_ns
    from parts left join window_times using (process_id, window_id)
    group by all
),
own_calls as (
    select process_id, tid, collective as name, concat('nccl', ':' || communicator) as group_name,
        try_cast(coalesce(payload ->> 'Message size [bytes]', payload ->> 'Bytes') as bigint) as bytes,
        try_cast(coalesce(payload ->> 'Peer rank', payload ->> 'Root') as integer) as group_peer,
        'nccl' as backend, start_ns, end_ns as enqueued_ns, end_ns, 'enqueue' as timing, range_id,
        -- A process that drives several GPUs makes each call once for each of them.
        (row_number() over (
            partition by process_id, communicator,
                if(collective in ('send', 'recv'), (collective, group_peer), null)
            order by start_ns, range_id
        ) - 1) // if(collective in ('send', 'recv'), 1, coalesce(local_ranks, 1)) as seq
    from owned_calls left join communicators using (process_id, communicator)
    where pytorch_id is null and not is_simulated
)
select
    calls.* replace (
        if(correlation_id is null, end_ns, gpu_end_ns) as end_ns,
        if(correlation_id is null, timing, 'kernel') as timing
    ),
    communicator, gpu_start_ns, correlation_id
from (from pytorch_collectives union all by name from own_calls) as calls
left join found using (process_id, range_id)
anti join (select process_id, pytorch_id as range_id from owned_calls where is_simulated)
    using (process_id, range_id)
order by process_id, start_ns
