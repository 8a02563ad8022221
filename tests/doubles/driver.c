// A double for libcuda.so.1, with two GPUs. It performs the injection. A kernel runs for as many
// nanoseconds as its first argument says.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "faults.h"
#include "machine.h"

#define GPUS 2
#define MOST_STREAMS 64
#define MOST_NODES 64
#define BEGIN(name) \
    Call call = begin_call(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##name, NULL)
#define END() end_call(&call, CUDA_SUCCESS)

Machine machine;

struct CUgraph_st {
    uint32_t count;
    Work nodes[MOST_NODES];
};

struct CUevent_st {
    uint64_t done_at;
};

static int first_visible;
static pid_t owner_pid;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static uint64_t stream_ends[GPUS][MOST_STREAMS];
static uintptr_t last_stream, last_address = 0x7f0000000000;
static __thread bool injecting;
static __thread uint32_t device, outer_correlation, depth;
static __thread struct CUgraph_st* capture;

Call begin_call(CUpti_CallbackDomain domain, uint32_t id, const char* kernel) {
    forbid(injecting, "a CUDA call during injection");
    forbid(__atomic_load_n(&machine.flushes, __ATOMIC_SEQ_CST) && getpid() != owner_pid,
           "a fork during a flush, which left CUPTI's lock held");
    while (!depth && !(outer_correlation =
                           __atomic_add_fetch(&machine.last_correlation, 1, __ATOMIC_RELAXED))) {
    }
    ++depth;
    const Call call = {domain, id, outer_correlation, 0, kernel};
    if (machine.on_call) machine.on_call(&call, CUPTI_API_ENTER);
    return call;
}

CUresult end_call(Call* call, CUresult result) {
    call->result = result;
    if (machine.on_call) machine.on_call(call, CUPTI_API_EXIT);
    --depth;
    return result;
}

static Work on_stream(CUpti_ActivityKind kind, CUstream stream) {
    return (Work){.kind = kind,
                  .correlation = outer_correlation,
                  .device = device,
                  .context = device + 1,
                  .stream = 7 + (uint32_t)(uintptr_t)stream};
}

// `work.end` holds its duration, and the times are returned.
static Work schedule(Work work) {
    const uint64_t now = now_ns(CLOCK_MONOTONIC) + 1000;
    pthread_mutex_lock(&mutex);
    uint64_t* end = &stream_ends[device][work.stream % MOST_STREAMS];
    work.start = *end > now ? *end : now;
    *end = work.end = work.start == NEVER || work.end == NEVER ? NEVER : work.start + work.end;
    pthread_mutex_unlock(&mutex);
    return work;
}

static void report(Work work) {
    if (machine.on_work) machine.on_work(&work);
}

static void submit(Work work) {
    if (!capture) return report(schedule(work));
    forbid(capture->count == MOST_NODES, "too large a graph for the double");
    capture->nodes[capture->count++] = work;
}

// UINT32_MAX stands for all streams.
static uint64_t end_of(uint32_t stream) {
    uint64_t end = 0;
    pthread_mutex_lock(&mutex);
    for (uint32_t i = 0; i < MOST_STREAMS; ++i) {
        const bool counts = stream == UINT32_MAX || i == stream % MOST_STREAMS;
        if (counts && stream_ends[device][i] > end) end = stream_ends[device][i];
    }
    pthread_mutex_unlock(&mutex);
    return end;
}

static uint64_t wait_until(uint64_t end) {
    uint64_t now;
    while ((now = now_ns(CLOCK_MONOTONIC)) < end) sleep_ns(end - now > 20000000 ? 1000000 : 20000);
    return now;
}

static void wait_for_gpu(CUpti_ActivitySynchronizationType type, CUstream stream) {
    Work work = on_stream(CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, stream);
    if (type == CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE) work.stream = UINT32_MAX;
    work.type = type;
    work.start = now_ns(CLOCK_MONOTONIC);
    work.end = wait_until(end_of(work.stream));
    report(work);
}

static void inject(void) {
    owner_pid = getpid();
    __atomic_store_n(&machine.is_starting, true, __ATOMIC_RELEASE);
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    first_visible = visible ? atoi(visible) : 0;
    const char* path = getenv("CUDA_INJECTION64_PATH");
    void* tool = path && *path ? dlopen(path, RTLD_NOW) : NULL;
    int (*initialise)(void) = tool ? (int (*)(void))dlsym(tool, "InitializeInjection") : NULL;
    injecting = true;
    if (initialise) forbid(initialise() != 1, "an injection that fails");
    injecting = false;
    sleep_ns((uint64_t)setting("FAKE_DRIVER", "init_ms") * 1000000);
    __atomic_store_n(&machine.is_starting, false, __ATOMIC_RELEASE);
    __atomic_store_n(&machine.has_started, true, __ATOMIC_RELEASE);
}

CUresult cuInit(unsigned flags) {
    (void)flags;
    const long long refusal = setting("FAKE_DRIVER", "init");
    if (refusal) return (CUresult)refusal;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, inject);
    // The call began before the tool could listen, so only its exit is reported.
    Call call = {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuInit, 0, 0, NULL};
    ++depth;
    return END();
}

CUresult cuDriverGetVersion(int* version) {
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
    forbid(injecting, "a CUDA call during injection");
    if (!__atomic_load_n(&machine.has_started, __ATOMIC_ACQUIRE)) return CUDA_ERROR_NOT_INITIALIZED;
    BEGIN(cuDeviceGetCount);
    *count = GPUS - first_visible;
    return END();
}

CUresult cuDeviceGet(CUdevice* found, int number) {
    *found = number;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice which) {
    (void)which;
    BEGIN(cuDeviceGetName);
    snprintf(name, (size_t)size, "%s", getenv("FAKE_GPU_NAME") ?: "Simulated GPU");
    return END();
}

CUresult cuDeviceGetPCIBusId(char* bus, int size, CUdevice which) {
    snprintf(bus, (size_t)size, "0000:%02x:00.0", 0x10 + which + first_visible);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice which) {
    memset(uuid->bytes, 0xa0 + which + first_visible, sizeof uuid->bytes);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice which) {
    (void)which;
    *bytes = (size_t)80 << 30;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice which) {
    (void)which;
    BEGIN(cuDeviceGetAttribute);
    *value = attribute == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT       ? 132
             : attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9
                                                                         : 0;
    return END();
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice which) {
    BEGIN(cuDevicePrimaryCtxRetain);
    *context = (CUcontext)(uintptr_t)(which + 1);
    return END();
}

CUresult cuDevicePrimaryCtxReset(CUdevice which) {
    (void)which;
    BEGIN(cuDevicePrimaryCtxReset_v2);
    return END();
}

CUresult cuCtxSetCurrent(CUcontext context) {
    BEGIN(cuCtxSetCurrent);
    device = (uint32_t)(uintptr_t)context - 1;
    return END();
}

CUresult cuCtxGetCurrent(CUcontext* context) {
    *context = (CUcontext)(uintptr_t)(device + 1);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* current) {
    *current = (CUdevice)device;
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    BEGIN(cuModuleLoadData);
    *module = (CUmodule)image;
    return END();
}

// A function's handle is its name.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    (void)module;
    static __thread char names[16][64];
    static __thread int count;
    *function = (CUfunction)strncpy(names[count++ % 16], name, 63);
    return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    (void)flags;
    BEGIN(cuStreamCreate);
    *stream = (CUstream)__atomic_add_fetch(&last_stream, 1, __ATOMIC_RELAXED);
    return END();
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void** arguments, void** extra) {
    (void)extra;
    Call call = begin_call(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel,
                           (const char*)function);
    if (!grid_x) return end_call(&call, CUDA_ERROR_INVALID_VALUE);
    Work work = on_stream(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, stream);
    work.name = (const char*)function;
    memcpy(work.grid, (uint32_t[]){grid_x, grid_y, grid_z}, sizeof work.grid);
    memcpy(work.block, (uint32_t[]){block_x, block_y, block_z}, sizeof work.block);
    work.registers = 32;
    work.dynamic_shared = shared;
    work.end = *(uint64_t*)arguments[0];
    submit(work);
    return END();
}

CUresult cuCtxSynchronize(void) {
    BEGIN(cuCtxSynchronize);
    wait_for_gpu(CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_CONTEXT_SYNCHRONIZE, NULL);
    return END();
}

CUresult cuStreamSynchronize(CUstream stream) {
    BEGIN(cuStreamSynchronize);
    wait_for_gpu(CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_STREAM_SYNCHRONIZE, stream);
    return END();
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    (void)flags;
    BEGIN(cuEventCreate);
    *event = calloc(1, sizeof **event);
    return END();
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    BEGIN(cuEventRecord);
    event->done_at = end_of(on_stream(0, stream).stream);
    return END();
}

// A query makes a synchronisation record, whether the event is done or not.
CUresult cuEventQuery(CUevent event) {
    BEGIN(cuEventQuery);
    Work work = on_stream(CUPTI_ACTIVITY_KIND_SYNCHRONIZATION, NULL);
    work.type = CUPTI_ACTIVITY_SYNCHRONIZATION_TYPE_EVENT_SYNCHRONIZE, work.stream = UINT32_MAX;
    work.start = work.end = now_ns(CLOCK_MONOTONIC);
    work.result = work.end < event->done_at ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
    report(work);
    return end_call(&call, work.result);
}

CUresult cuProfilerStart(void) {
    BEGIN(cuProfilerStart);
    return END();
}

CUresult cuProfilerStop(void) {
    BEGIN(cuProfilerStop);
    return END();
}

CUresult cuMemGetInfo(size_t* free_bytes, size_t* total) {
    BEGIN(cuMemGetInfo_v2);
    *total = (size_t)80 << 30;
    *free_bytes = *total - __atomic_load_n(&machine.tool_bytes, __ATOMIC_RELAXED);
    return END();
}

static void report_allocation(CUpti_ActivityMemoryOperationType type, uint64_t address,
                              size_t bytes) {
    Work work = on_stream(CUPTI_ACTIVITY_KIND_MEMORY2, NULL);
    work.start = work.end = now_ns(CLOCK_MONOTONIC);
    work.stream = UINT32_MAX;
    work.type = type, work.address = address, work.bytes = bytes;
    work.target_memory = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    report(work);
}

static __thread size_t last_size;

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    BEGIN(cuMemAlloc_v2);
    *address = __atomic_fetch_add(&last_address, last_size = bytes, __ATOMIC_RELAXED);
    report_allocation(CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION, *address, bytes);
    return END();
}

// Only a thread's latest allocation may be freed.
CUresult cuMemFree(CUdeviceptr address) {
    BEGIN(cuMemFree_v2);
    report_allocation(CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE, address, last_size);
    return END();
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void* source, size_t bytes) {
    (void)target, (void)source;
    BEGIN(cuMemcpyHtoD_v2);
    Work work = on_stream(CUPTI_ACTIVITY_KIND_MEMCPY, NULL);
    work.type = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD, work.bytes = bytes, work.end = 1 + bytes / 10;
    work.source_memory = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
    work.target_memory = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    submit(work);
    return END();
}

// It returns only when the work of every stream is done, as on the legacy default stream.
CUresult cuMemcpyDtoH(void* target, CUdeviceptr source, size_t bytes) {
    (void)target, (void)source;
    BEGIN(cuMemcpyDtoH_v2);
    Work work = on_stream(CUPTI_ACTIVITY_KIND_MEMCPY, NULL);
    work.type = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH, work.bytes = bytes, work.end = 1 + bytes / 10;
    work.source_memory = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    work.target_memory = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
    submit(work);
    __atomic_add_fetch(&machine.blocked_copies, 1, __ATOMIC_SEQ_CST);
    wait_until(end_of(UINT32_MAX));
    __atomic_sub_fetch(&machine.blocked_copies, 1, __ATOMIC_SEQ_CST);
    return END();
}

CUresult cuMemsetD8(CUdeviceptr target, unsigned char value, size_t bytes) {
    (void)target;
    BEGIN(cuMemsetD8_v2);
    Work work = on_stream(CUPTI_ACTIVITY_KIND_MEMSET, NULL);
    work.type = value, work.bytes = bytes, work.end = 1 + bytes / 1000;
    work.target_memory = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
    submit(work);
    return END();
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    (void)stream, (void)mode;
    BEGIN(cuStreamBeginCapture_v2);
    capture = calloc(1, sizeof *capture);
    __atomic_store_n(&machine.is_capturing, true, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&machine.flushes, __ATOMIC_SEQ_CST)) {
        __atomic_store_n(&machine.capture_spoilt, true, __ATOMIC_RELAXED);
    }
    return END();
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
    (void)stream;
    BEGIN(cuStreamEndCapture);
    *graph = capture;
    capture = NULL;
    __atomic_store_n(&machine.is_capturing, false, __ATOMIC_SEQ_CST);
    const bool spoilt = __atomic_exchange_n(&machine.capture_spoilt, false, __ATOMIC_RELAXED);
    return end_call(&call, spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph,
                                     unsigned long long flags) {
    (void)flags;
    BEGIN(cuGraphInstantiateWithFlags);
    *executable = (CUgraphExec)graph;
    return END();
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    BEGIN(cuGraphLaunch);
    const struct CUgraph_st* graph = (CUgraph)executable;
    Work whole = on_stream(CUPTI_ACTIVITY_KIND_GRAPH_TRACE, stream);
    whole.type = 1;
    const bool by_node = !__atomic_load_n(&machine.traces_whole_graphs, __ATOMIC_RELAXED);
    for (uint32_t i = 0; i < graph->count; ++i) {
        Work node = graph->nodes[i];
        node.correlation = call.correlation, node.graph_node = (1ull << 32) + i;
        node = schedule(node);
        if (!i) whole.start = node.start;
        whole.end = node.end;
        if (by_node) report(node);
    }
    if (!by_node) report(whole);
    return END();
}
