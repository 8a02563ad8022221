-- In SQLite. Where a job has no value for a column, it is null.
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
CREATE TABLE META_DATA_EXPORT (name TEXT, value TEXT);
CREATE TABLE TARGET_INFO_SESSION_START_TIME (
    utcEpochNs INTEGER, utcTime TEXT, localTime TEXT, systemClockNs INTEGER
);
CREATE TABLE ANALYSIS_DETAILS (
    globalVid INTEGER, duration INTEGER, startTime INTEGER, stopTime INTEGER
);
CREATE TABLE PROCESSES (globalPid INTEGER, pid INTEGER, name TEXT);
CREATE TABLE RANKTAPE_PROCESSES (
    globalPid INTEGER, startNs INTEGER,
    rank INTEGER, attempt INTEGER, worldSize INTEGER, host TEXT, role TEXT,
    state TEXT
);
CREATE TABLE ThreadNames (nameId INTEGER, priority INTEGER, globalTid INTEGER);
CREATE TABLE DIAGNOSTIC_EVENT (
    timestamp INTEGER, timestampType INTEGER, source INTEGER, severity INTEGER, text TEXT,
    globalPid INTEGER
);
CREATE TABLE TARGET_INFO_GPU (
    vmId INTEGER, id INTEGER, name TEXT, busLocation TEXT, totalMemory INTEGER, smCount INTEGER,
    uuid TEXT, cuDevice INTEGER, computeMajor INTEGER, computeMinor INTEGER
);
CREATE TABLE TARGET_INFO_CUDA_DEVICE (
    gpuId INTEGER, cudaId INTEGER, pid INTEGER, uuid TEXT, globalPid INTEGER
);
CREATE TABLE ENUM_CUDA_MEMCPY_OPER (id INTEGER PRIMARY KEY, name TEXT, label TEXT);
CREATE TABLE ENUM_CUDA_MEM_KIND (id INTEGER PRIMARY KEY, name TEXT, label TEXT);
CREATE TABLE ENUM_CUPTI_SYNC_TYPE (id INTEGER PRIMARY KEY, name TEXT, label TEXT);
CREATE TABLE NVTX_EVENTS (
    start INTEGER, end INTEGER, eventType INTEGER, rangeId INTEGER, category INTEGER, color INTEGER,
    text TEXT, globalTid INTEGER, endGlobalTid INTEGER, textId INTEGER, domainId INTEGER,
    uint64Value INTEGER, int64Value INTEGER, doubleValue REAL, uint32Value INTEGER,
    int32Value INTEGER, floatValue REAL, jsonTextId INTEGER, jsonText TEXT, binaryData TEXT
);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (
    start INTEGER, end INTEGER, deviceId INTEGER, contextId INTEGER, greenContextId INTEGER,
    streamId INTEGER, correlationId INTEGER, globalPid INTEGER, demangledName INTEGER,
    shortName INTEGER, mangledName INTEGER, launchType INTEGER, cacheConfig INTEGER,
    registersPerThread INTEGER, gridX INTEGER, gridY INTEGER, gridZ INTEGER, blockX INTEGER,
    blockY INTEGER, blockZ INTEGER, staticSharedMemory INTEGER, dynamicSharedMemory INTEGER,
    localMemoryPerThread INTEGER, localMemoryTotal INTEGER, gridId INTEGER,
    sharedMemoryExecuted INTEGER, graphNodeId INTEGER, sharedMemoryLimitConfig INTEGER,
    graphId INTEGER
);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (
    start INTEGER, end INTEGER, deviceId INTEGER, contextId INTEGER, greenContextId INTEGER,
    streamId INTEGER, correlationId INTEGER, globalPid INTEGER, bytes INTEGER, copyKind INTEGER,
    deprecatedSrcId INTEGER, srcKind INTEGER, dstKind INTEGER, srcDeviceId INTEGER,
    srcContextId INTEGER, dstDeviceId INTEGER, dstContextId INTEGER, migrationCause INTEGER,
    graphNodeId INTEGER, virtualAddress INTEGER, copyCount INTEGER
);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMSET (
    start INTEGER, end INTEGER, deviceId INTEGER, contextId INTEGER, greenContextId INTEGER,
    streamId INTEGER, correlationId INTEGER, globalPid INTEGER, value INTEGER, bytes INTEGER,
    graphNodeId INTEGER, memKind INTEGER
);
CREATE TABLE CUPTI_ACTIVITY_KIND_SYNCHRONIZATION (
    start INTEGER, end INTEGER, deviceId INTEGER, contextId INTEGER, greenContextId INTEGER,
    streamId INTEGER, correlationId INTEGER, globalPid INTEGER, syncType INTEGER, eventId INTEGER,
    eventSyncId INTEGER
);
CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE (
    start INTEGER, end INTEGER, deviceId INTEGER, contextId INTEGER, greenContextId INTEGER,
    streamId INTEGER, correlationId INTEGER, globalPid INTEGER, graphId INTEGER, graphExecId INTEGER
);
CREATE TABLE CUDA_GPU_MEMORY_USAGE_EVENTS (
    start INTEGER, globalPid INTEGER, deviceId INTEGER, contextId INTEGER, address INTEGER,
    pc INTEGER, bytes INTEGER, memKind INTEGER, memoryOperationType INTEGER, name TEXT,
    correlationId INTEGER, streamId INTEGER
);
CREATE TABLE ENUM_CUDA_DEV_MEM_EVENT_OPER (id INTEGER PRIMARY KEY, name TEXT, label TEXT);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (
    start INTEGER, end INTEGER, eventClass INTEGER, globalTid INTEGER, correlationId INTEGER,
    nameId INTEGER, returnValue INTEGER, callchainId INTEGER
);
CREATE TABLE OSRT_API (
    start INTEGER, end INTEGER, eventClass INTEGER, globalTid INTEGER, nameId INTEGER,
    returnValue INTEGER, nestingLevel INTEGER, callchainId INTEGER
);
CREATE TABLE CUBLAS_EVENTS (
    start INTEGER, end INTEGER, eventClass INTEGER, globalTid INTEGER, nameId INTEGER
);
CREATE TABLE CUDNN_EVENTS (
    start INTEGER, end INTEGER, eventClass INTEGER, globalTid INTEGER, nameId INTEGER
);
CREATE TABLE PROFILER_OVERHEAD (
    start INTEGER, end INTEGER, globalTid INTEGER, nameId INTEGER, overheadType INTEGER
);
CREATE TABLE MPI_P2P_EVENTS (
    start INTEGER, end INTEGER, globalTid INTEGER, textId INTEGER, commHandle INTEGER, tag INTEGER,
    remoteRank INTEGER, size INTEGER, requestHandle INTEGER
);
CREATE TABLE MPI_COLLECTIVES_EVENTS (
    start INTEGER, end INTEGER, globalTid INTEGER, textId INTEGER, commHandle INTEGER,
    rootRank INTEGER, size INTEGER, recvSize INTEGER, requestHandle INTEGER
);
CREATE TABLE MPI_START_WAIT_EVENTS (
    start INTEGER, end INTEGER, globalTid INTEGER, textId INTEGER, requestHandle INTEGER
);
CREATE TABLE MPI_OTHER_EVENTS (start INTEGER, end INTEGER, globalTid INTEGER, textId INTEGER);
CREATE TABLE TARGET_INFO_GPU_METRICS (
    typeId INTEGER, sourceId INTEGER, typeName TEXT, metricId INTEGER, metricName TEXT
);
CREATE TABLE GPU_METRICS (
    rawTimestamp INTEGER, timestamp INTEGER, typeId INTEGER, metricId INTEGER, value INTEGER
);
CREATE TABLE COMPOSITE_EVENTS (
    id INTEGER PRIMARY KEY, start INTEGER, cpu INTEGER, threadState INTEGER, globalTid INTEGER,
    cpuCycles INTEGER
);
CREATE TABLE SCHED_EVENTS (
    start INTEGER, cpu INTEGER, isSchedIn INTEGER, globalTid INTEGER, threadState INTEGER,
    threadBlock INTEGER
);
CREATE TABLE SAMPLING_CALLCHAINS (
    id INTEGER, symbol INTEGER, module INTEGER, kernelMode INTEGER, unresolved INTEGER,
    originalIP INTEGER, stackDepth INTEGER
);
