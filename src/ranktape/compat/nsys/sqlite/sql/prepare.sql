-- The ids that the tables share. A pid that repeats gets another number in the host's bits.
create or replace temp table owners as
select process_id, (
    (row_number() over (partition by pid & $id_mask order by attempt, rank, host, start_ns) << 48)
    | ((pid & $id_mask) << 24)
) as globalPid
from processes;

create or replace temp table strings as
select row_number() over (order by value) as id, value
from (
    select unnest([name, short_name, mangled_name]) as value
    from (select distinct name, short_name, mangled_name from kernels)
    union select if(kind = 'cuda_api', coalesce(detail, name), name)
    from ranges where kind in ('cuda_api', 'osrt', 'cublas', 'cudnn', 'overhead', 'mpi')
    union select name from threads
    union select unnest(stack) from samples where outside_window is null
)
where value is not null;

-- nsys takes a device's number for its GPU's, so the first GPU with each number keeps it.
create or replace temp table gpus as
with used as (
    select devices.*, globalPid, coalesce(uuid, concat(host, ':', device)) as identity
    from devices join owners using (process_id) join processes using (process_id)
),
numbered as (
    select identity, device, row_number() over (partition by device order by min(globalPid)) as turn
    from used
    group by identity, device
),
given as (
    select identity, device, if(
        turn = 1, device, max(device) over () + row_number() over (order by turn desc, identity)
    ) as id
    from numbered
)
from used join given using (identity, device);

create or replace temp view nvtx_events as
select * replace (pid & $id_mask as pid, tid & $id_mask as tid),
    globalPid | (tid & $id_mask) as globalTid
from ($as_nvtx) join owners using (process_id);

create or replace temp table nvtx_domains as
select domain, (row_number() over (order by domain))::integer as domainId
from (select distinct domain from nvtx_events where domain is not null);

create or replace temp view gpu_events as
select *,
    start_ns - $origin as start, end_ns - $origin as "end", device as deviceId,
    context as contextId, green_context as greenContextId, stream as streamId,
    correlation_id as correlationId
from (
    select *, 'kernel' as kind from kernels
    union all by name from memops
    union all by name from gpu_ranges
)
join owners using (process_id)
where end_ns is not null;

create or replace temp view call_events as
select ranges.*, start_ns - $origin as start, end_ns - $origin as "end",
    globalPid | (tid & $id_mask) as globalTid, strings.id as nameId
from ranges
join owners using (process_id)
join strings on value = if(kind = 'cuda_api', coalesce(detail, name), name)
where end_ns is not null;

create or replace temp table metric_ids as
select process_id, device, name, unit, (1::bigint << 48) | coalesce(gpus.id, device) as typeId,
    dense_rank() over (order by name, unit) - 1 as metricId,
    concat(name, ' [' || unit || ']') as metricName
from (select distinct process_id, device, name, unit from metrics where device is not null and phase is null)
left join (select process_id, device, id from gpus) as gpus using (process_id, device);

create or replace temp view sample_events as
select *, row_number() over (order by start_ns, globalPid, tid, stack) as id
from samples join owners using (process_id)
where outside_window is null;
