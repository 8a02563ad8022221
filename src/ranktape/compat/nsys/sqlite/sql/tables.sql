-- The queries that fill each table of schema.sql, under comments with its name.

-- StringIds
from strings;

-- META_DATA_EXPORT
from (values
    ('EXPORT_PRODUCT_NAME', 'ranktape'), ('EXPORT_SCHEMA_VERSION', '3.24.8'),
    ('EXPORT_SCHEMA_VERSION_MAJOR', '3'), ('EXPORT_SCHEMA_VERSION_MINOR', '24'),
    ('EXPORT_SCHEMA_VERSION_MICRO', '8')
) as settings(name, value);

-- TARGET_INFO_SESSION_START_TIME
select $origin as utcEpochNs,
    strftime(make_timestamp($origin // 1000), '%Y-%m-%dT%H:%M:%S') as utcTime
where $origin >= 1e18;

-- ANALYSIS_DETAILS
select 1::bigint << 48 as globalVid, max(end_ns) - $origin as duration, 0 as startTime,
    duration as stopTime
from coverage;

-- PROCESSES
select globalPid, pid, command as name from processes join owners using (process_id);

-- RANKTAPE_PROCESSES
select globalPid, start_ns - clock_offset_ns as startNs, rank, attempt,
    world_size as worldSize, host, role, state
from processes join owners using (process_id);

-- ThreadNames
select id as nameId, priority, globalPid | (tid & $id_mask) as globalTid
from threads join owners using (process_id) join strings on value = name;

-- DIAGNOSTIC_EVENT
select 0 as timestamp, 1 as timestampType, 3 as source, if(severity = 'error', 3, 2) as severity,
    regexp_replace(message, '^nsys (warned|reported an error): ', '') as text, globalPid
from diagnostics left join owners using (process_id)
where diagnostics.severity <> 'info' and code <> 'ranks_missing';

-- TARGET_INFO_GPU
select distinct on (id) 1::bigint << 48 as vmId, id, coalesce(name, 'GPU') as name,
    bus as busLocation, memory_bytes as totalMemory, sm_count as smCount, uuid, device as cuDevice,
    try_cast(split_part(compute_capability, '.', 1) as integer) as computeMajor,
    try_cast(split_part(compute_capability, '.', 2) as integer) as computeMinor
from gpus
order by id, globalPid;

-- TARGET_INFO_CUDA_DEVICE
select id as gpuId, device as cudaId, pid, uuid, globalPid from gpus;

-- ENUM_CUDA_MEMCPY_OPER
select unnest(range(len($directions))) as id,
    'CUDA_MEMCPY_KIND_' || unnest($abbreviations) as name, unnest($directions) as label;

-- ENUM_CUDA_MEM_KIND
select id, 'CUDA_MEMOPR_MEMORY_KIND_' || upper(replace(label, ' ', '_')) as name, label
from (select unnest(range(len($memories))) as id, unnest($memories) as label);

-- ENUM_CUPTI_SYNC_TYPE
select unnest(range(len($syncs))) as id,
    'CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_' || unnest([
        'UNKNOWN', 'EVENT_SYNCHRONIZE', 'STREAM_WAIT_EVENT', 'STREAM_SYNCHRONIZE',
        'CONTEXT_SYNCHRONIZE'
    ]) as name,
    unnest($syncs) as label;

-- NVTX_EVENTS
-- nsys prints a row's number as its range's id. Where it is null, SQLite counts on.
select
    $range_id as rowid,
    start_ns - $origin as start,
    if(style = 'mark', null, end_ns - $origin) as "end",
    (case style when 'pushpop' then 59 when 'startend' then 60 else 34 end)::tinyint as eventType,
    if(style = 'startend', range_id, null) as rangeId,
    category, color, name as text, globalTid, coalesce(domainId, 0) as domainId,
    globalPid | end_tid as endGlobalTid,
    if(regexp_full_match(payload, '-?\d+'), try_cast(payload as bigint), null) as int64Value,
    if(int64Value is null, try_cast(payload as double), null) as doubleValue,
    case
        when shapes is not null then concat('{"shapes":', shapes, ',"dtypes":' || dtypes, '}')
        when int64Value is null and doubleValue is null then payload
    end as jsonText
from nvtx_events
left join nvtx_domains using (domain)
order by $range_order;

-- NVTX_EVENTS
-- nsys finds a domain by pid alone.
select eventType, text, category, start, globalTid, coalesce(domainId, 0) as domainId
from (
    select 75 as eventType, domain as text, domain, null as category,
        min(start_ns) - $origin as start, min(globalTid) as globalTid
    from nvtx_events where domain is not null group by pid, domain
    union all
    select 33, category_name, domain, category, min(start_ns) - $origin, min(globalTid)
    from nvtx_events where kind = 'nvtx' and category_name is not null
    group by pid, domain, category, category_name
)
left join nvtx_domains using (domain)
order by start;

-- CUPTI_ACTIVITY_KIND_KERNEL
select $on_stream, demangled.id as demangledName, coalesce(short.id, demangled.id) as shortName,
    mangled.id as mangledName, registers as registersPerThread,
    grid_x as gridX, grid_y as gridY, grid_z as gridZ,
    block_x as blockX, block_y as blockY, block_z as blockZ,
    static_shared_bytes as staticSharedMemory, dynamic_shared_bytes as dynamicSharedMemory,
    local_bytes as localMemoryPerThread, graph_node_id as graphNodeId
from gpu_events
left join strings as demangled on demangled.value = name
left join strings as short on short.value = short_name
left join strings as mangled on mangled.value = mangled_name
where kind = 'kernel';

-- CUPTI_ACTIVITY_KIND_MEMCPY
select $on_stream, bytes, list_position($directions, direction) - 1 as copyKind,
    list_position($memories, source_memory) - 1 as srcKind,
    list_position($memories, target_memory) - 1 as dstKind,
    source_device as srcDeviceId, target_device as dstDeviceId, graph_node_id as graphNodeId
from gpu_events where kind = 'memcpy';

-- CUPTI_ACTIVITY_KIND_MEMSET
select $on_stream, value, bytes, graph_node_id as graphNodeId,
    list_position($memories, target_memory) - 1 as memKind
from gpu_events where kind = 'memset';

-- CUPTI_ACTIVITY_KIND_SYNCHRONIZATION
select $on_stream, coalesce(list_position($syncs, name) - 1, 0) as syncType, event_id as eventId
from gpu_events where kind = 'sync';

-- CUPTI_ACTIVITY_KIND_GRAPH_TRACE
select $on_stream, graph_id as graphId from gpu_events where kind = 'graph';

-- CUDA_GPU_MEMORY_USAGE_EVENTS
select start_ns - $origin as start, globalPid, device as deviceId, context as contextId, address,
    bytes, list_position($memories, memory) - 1 as memKind,
    if(name = 'free', 1, 0) as memoryOperationType, correlation_id as correlationId,
    stream as streamId
from allocations join owners using (process_id)
where start_ns is not null;

-- ENUM_CUDA_DEV_MEM_EVENT_OPER
select id, 'CUDA_DEV_MEM_EVENT_OPR_' || upper(label) as name, label
from (values (0, 'Allocation'), (1, 'Deallocation')) as operations(id, label);

-- CUPTI_ACTIVITY_KIND_RUNTIME
select start, "end", if(domain = 'driver', 1, 0) as eventClass, globalTid,
    correlation_id as correlationId, nameId, result as returnValue
from call_events where kind = 'cuda_api';

-- OSRT_API
select start, "end", if(style = 'mark', if(name like '%started', 31, 32), 27) as eventClass,
    globalTid, nameId, result as returnValue
from call_events where kind = 'osrt';

-- CUBLAS_EVENTS
select start, "end", 29 as eventClass, globalTid, nameId from call_events where kind = 'cublas';

-- CUDNN_EVENTS
select start, "end", 28 as eventClass, globalTid, nameId from call_events where kind = 'cudnn';

-- PROFILER_OVERHEAD
select start, "end", globalTid, nameId from call_events where kind = 'overhead';

-- MPI_P2P_EVENTS
select start, "end", globalTid, nameId as textId,
    try_cast(payload ->> 'commHandle' as bigint) as commHandle,
    try_cast(payload ->> 'tag' as bigint) as tag,
    try_cast(payload ->> 'remoteRank' as bigint) as remoteRank,
    try_cast(payload ->> 'size' as bigint) as size
from call_events where kind = 'mpi' and domain = 'p2p';

-- MPI_COLLECTIVES_EVENTS
select start, "end", globalTid, nameId as textId,
    try_cast(payload ->> 'commHandle' as bigint) as commHandle,
    try_cast(payload ->> 'rootRank' as bigint) as rootRank,
    try_cast(payload ->> 'size' as bigint) as size,
    try_cast(payload ->> 'recvSize' as bigint) as recvSize
from call_events where kind = 'mpi' and domain = 'collectives';

-- MPI_START_WAIT_EVENTS
select start, "end", globalTid, nameId as textId
from call_events where kind = 'mpi' and domain = 'start-wait';

-- MPI_OTHER_EVENTS
select start, "end", globalTid, nameId as textId
from call_events where kind = 'mpi' and domain = 'other';

-- TARGET_INFO_GPU_METRICS
select distinct typeId, typeId as sourceId, '' as typeName, metricId, metricName from metric_ids;

-- GPU_METRICS
select start_ns - $origin as timestamp, start_ns - $origin as rawTimestamp, typeId, metricId, value
from metrics join metric_ids as known
    on metrics.process_id = known.process_id and metrics.device = known.device
    and metrics.name = known.name and metrics.unit is not distinct from known.unit;

-- COMPOSITE_EVENTS
select id, start_ns - $origin as start, globalPid | (tid & $id_mask) as globalTid, 1 as cpuCycles
from sample_events;

-- SCHED_EVENTS
-- On Linux, nsys too gives the state 0, which is unknown.
select start_ns - $origin as start, cpu, (name = 'running')::integer as isSchedIn,
    globalPid | (tid & $id_mask) as globalTid, 0 as threadState
from context_switches join owners using (process_id)
where name <> 'unknown'
order by start_ns;

-- SAMPLING_CALLCHAINS
select frames.id, strings.id as symbol, stackDepth
from (
    select id, unnest(stack) as frame, unnest(range(len(stack) - 1, -1, -1)) as stackDepth
    from sample_events
) as frames
left join strings on value = frame;
