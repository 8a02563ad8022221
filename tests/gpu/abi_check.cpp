// Compiles only if native/cuda/abi.h agrees with NVIDIA's headers. The build names the struct that
// each kind of record has in that release.
#include <cupti.h>

#include <type_traits>

// cuda.h renames some functions to their latest version, and ours are the exact symbols.
#undef cuDeviceGetUuid
extern "C" CUresult cuDeviceGetUuid(CUuuid*, CUdevice);

#include "cuda/abi.h"

using namespace ranktape::cuda;

#define SAME_FIELD(Ours, ours, Theirs, theirs)                               \
    static_assert(offsetof(Ours, ours) == offsetof(Theirs, theirs));         \
    static_assert(sizeof(Ours::ours) == sizeof(((Theirs*)nullptr)->theirs)); \
    static_assert(sizeof(Ours) <= sizeof(Theirs))
#define SAME(ours, theirs) static_assert(uint64_t(ours) == uint64_t(theirs))

#define PLACE(Ours, Theirs)                       \
    SAME_FIELD(Ours, kind, Theirs, kind);         \
    SAME_FIELD(Ours, context, Theirs, contextId); \
    SAME_FIELD(Ours, stream, Theirs, streamId);   \
    SAME_FIELD(Ours, correlation, Theirs, correlationId)
#define TIMES(Ours, Theirs)                 \
    SAME_FIELD(Ours, start, Theirs, start); \
    SAME_FIELD(Ours, end, Theirs, end)
#define WORK(Ours, Theirs)                      \
    PLACE(Ours, Theirs);                        \
    TIMES(Ours, Theirs);                        \
    SAME_FIELD(Ours, device, Theirs, deviceId); \
    SAME_FIELD(Ours, graph_node, Theirs, graphNodeId)
#define COPY(Ours, Theirs)                            \
    WORK(Ours, Theirs);                               \
    SAME_FIELD(Ours, bytes, Theirs, bytes);           \
    SAME_FIELD(Ours, direction, Theirs, copyKind);    \
    SAME_FIELD(Ours, source_memory, Theirs, srcKind); \
    SAME_FIELD(Ours, target_memory, Theirs, dstKind)

WORK(KernelRecord, Kernel);
SAME_FIELD(KernelRecord, registers, Kernel, registersPerThread);
SAME_FIELD(KernelRecord, grid[0], Kernel, gridX);
SAME_FIELD(KernelRecord, grid[1], Kernel, gridY);
SAME_FIELD(KernelRecord, grid[2], Kernel, gridZ);
SAME_FIELD(KernelRecord, block[0], Kernel, blockX);
SAME_FIELD(KernelRecord, block[1], Kernel, blockY);
SAME_FIELD(KernelRecord, block[2], Kernel, blockZ);
SAME_FIELD(KernelRecord, static_shared_bytes, Kernel, staticSharedMemory);
SAME_FIELD(KernelRecord, dynamic_shared_bytes, Kernel, dynamicSharedMemory);
SAME_FIELD(KernelRecord, local_bytes, Kernel, localMemoryPerThread);
SAME_FIELD(KernelRecord, name, Kernel, name);
COPY(CopyRecord, Memcpy);
COPY(PeerCopyRecord, MemcpyPtoP);
SAME_FIELD(PeerCopyRecord, source_device, MemcpyPtoP, srcDeviceId);
SAME_FIELD(PeerCopyRecord, target_device, MemcpyPtoP, dstDeviceId);
WORK(MemsetRecord, Memset);
SAME_FIELD(MemsetRecord, bytes, Memset, bytes);
SAME_FIELD(MemsetRecord, value, Memset, value);
SAME_FIELD(MemsetRecord, memory, Memset, memoryKind);
PLACE(SynchronizationRecord, Synchronization);
TIMES(SynchronizationRecord, Synchronization);
SAME_FIELD(SynchronizationRecord, type, Synchronization, type);
SAME_FIELD(SynchronizationRecord, event, Synchronization, cudaEventId);
PLACE(AllocationRecord, Memory);
SAME_FIELD(AllocationRecord, device, Memory, deviceId);
SAME_FIELD(AllocationRecord, operation, Memory, memoryOperationType);
SAME_FIELD(AllocationRecord, memory, Memory, memoryKind);
SAME_FIELD(AllocationRecord, address, Memory, address);
SAME_FIELD(AllocationRecord, bytes, Memory, bytes);
SAME_FIELD(AllocationRecord, time, Memory, timestamp);
PLACE(GraphRecord, GraphTrace);
TIMES(GraphRecord, GraphTrace);
SAME_FIELD(GraphRecord, device, GraphTrace, deviceId);
SAME_FIELD(GraphRecord, graph, GraphTrace, graphId);
TIMES(CallRecord, CUpti_ActivityAPI);
SAME_FIELD(CallRecord, id, CUpti_ActivityAPI, cbid);
SAME_FIELD(CallRecord, thread, CUpti_ActivityAPI, threadId);
SAME_FIELD(CallRecord, correlation, CUpti_ActivityAPI, correlationId);
SAME_FIELD(CallRecord, result, CUpti_ActivityAPI, returnValue);

SAME_FIELD(CallbackData, site, CUpti_CallbackData, callbackSite);
SAME_FIELD(CallbackData, result, CUpti_CallbackData, functionReturnValue);
SAME_FIELD(CallbackData, kernel, CUpti_CallbackData, symbolName);
SAME_FIELD(CallbackData, correlation, CUpti_CallbackData, correlationId);
SAME(sizeof(Uuid), sizeof(CUuuid));
SAME(sizeof(Result), sizeof(cudaError_t));

static_assert(kOldestCupti <= CUPTI_API_VERSION && CUPTI_API_VERSION < kUnknownCupti);
SAME(kSuccess, CUPTI_SUCCESS);
SAME(kSuccess, CUDA_SUCCESS);
SAME(kNoMoreRecords, CUPTI_ERROR_MAX_LIMIT_REACHED);
SAME(kAlreadySubscribed, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
SAME(ThreadIds::pthread, CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT);
SAME(ThreadIds::system, CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM);
SAME(Attribute::pool_limit, CUPTI_ACTIVITY_ATTR_DEVICE_BUFFER_POOL_LIMIT);
SAME(Activity::driver_call, CUPTI_ACTIVITY_KIND_DRIVER);
SAME(Activity::runtime_call, CUPTI_ACTIVITY_KIND_RUNTIME);
SAME(kOnEntry, CUPTI_API_ENTER);
SAME(kForcedFlush, CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
SAME(Activity::copy, CUPTI_ACTIVITY_KIND_MEMCPY);
SAME(Activity::memset, CUPTI_ACTIVITY_KIND_MEMSET);
SAME(Activity::kernel, CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
SAME(Activity::peer_copy, CUPTI_ACTIVITY_KIND_MEMCPY2);
SAME(Activity::synchronization, CUPTI_ACTIVITY_KIND_SYNCHRONIZATION);
SAME(Activity::allocation, CUPTI_ACTIVITY_KIND_MEMORY2);
SAME(Activity::graph, CUPTI_ACTIVITY_KIND_GRAPH_TRACE);
SAME(CallbackDomain::driver, CUPTI_CB_DOMAIN_DRIVER_API);
SAME(CallbackDomain::runtime, CUPTI_CB_DOMAIN_RUNTIME_API);
SAME(DeviceAttribute::multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
SAME(DeviceAttribute::major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
SAME(DeviceAttribute::minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(CUPTI_DRIVER_TRACE_CBID_SIZE <= kMostFunctions);
static_assert(CUPTI_RUNTIME_TRACE_CBID_SIZE <= kMostFunctions);
#if CUPTI_API_VERSION >= 22
SAME(CallbackDomain::state, CUPTI_CB_DOMAIN_STATE);
SAME(kFatalErrorCallback, CUPTI_CBID_STATE_FATAL_ERROR);
SAME_FIELD(StateData, result, CUpti_StateData, notification.result);
SAME_FIELD(StateData, message, CUpti_StateData, notification.message);
#endif

// Two types are passed alike if their sizes agree, and those of what they point to.
template <class Ours, class Theirs>
struct Alike : std::bool_constant<sizeof(Ours) == sizeof(Theirs) && !std::is_pointer_v<Theirs>> {};
template <class Theirs>
struct Alike<void, Theirs> : std::true_type {};
template <class Ours, class Theirs>
struct Alike<Ours*, Theirs*> : Alike<std::remove_const_t<Ours>, std::remove_const_t<Theirs>> {};
template <class OurResult, class... Ours, class TheirResult, class... Theirs>
struct Alike<OurResult(Ours...), TheirResult(Theirs...)>
    : std::conjunction<Alike<OurResult, TheirResult>, Alike<Ours, Theirs>...> {};
template <>
struct Alike<Activity, CUpti_Activity> : std::bool_constant<offsetof(CUpti_Activity, kind) == 0> {};

#define CHECK(symbol, ...) static_assert(Alike<Result(__VA_ARGS__), decltype(symbol)>::value);
RANKTAPE_CUPTI_FUNCTIONS(CHECK)
RANKTAPE_DRIVER_FUNCTIONS(CHECK)
#if CUPTI_API_VERSION >= 26
RANKTAPE_NEWER_CUPTI_FUNCTIONS(CHECK)
#endif

// What the reader takes these numbers to mean.
#include "reader_numbers.h"
