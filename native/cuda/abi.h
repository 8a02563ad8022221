// The little of CUPTI and of the CUDA driver that the recorder uses, from CUDA 11.0 to 13.x.
// A record's struct is the start that all its versions share, so never step by its size.
// tests/gpu/abi_check.cpp asserts every line against NVIDIA's headers.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace ranktape::cuda {

constexpr uint32_t kOldestCupti = 13;       // CUDA 11.0
constexpr uint32_t kUnknownCupti = 140000;  // CUDA 14.0

using Result = uint32_t;
constexpr Result kSuccess = 0;
constexpr Result kNoMoreRecords = 12;
constexpr Result kAlreadySubscribed = 39;

enum class Activity : uint32_t {
    copy = 1,
    memset = 2,
    driver_call = 4,
    runtime_call = 5,
    kernel = 10,  // "concurrent"; kind 3 would make kernels run one at a time
    peer_copy = 22,
    synchronization = 38,
    allocation = 49,
    graph = 51,
};

// What is traced unless more is asked for, and its name in a diagnostic.
constexpr struct {
    Activity kind;
    const char* what;
} kUsualActivities[] = {{Activity::kernel, "kernels"},
                        {Activity::copy, "copies"},
                        {Activity::peer_copy, "copies between GPUs"},
                        {Activity::memset, "memsets"},
                        {Activity::synchronization, "synchronisation"}};

enum class ThreadIds : uint32_t { pthread = 0, system = 1 };
enum class Attribute : uint32_t { pool_limit = 2 };  // of buffers in GPU memory, for each context

enum class CallbackDomain : uint32_t { driver = 1, runtime = 2, state = 6 };
constexpr uint32_t kMostFunctions = 2048;  // in one domain
constexpr uint32_t kFatalErrorCallback = 1;
constexpr uint32_t kOnEntry = 0;
constexpr uint32_t kForcedFlush = 1;

struct CallbackData {
    uint32_t site;
    const char* function;
    const void* parameters;
    const uint32_t* result;  // only on exit
    const char* kernel;      // only of a launch
    void* context;
    uint32_t context_id;
    uint64_t* scratch;
    uint32_t correlation;
};

struct StateData {
    Result result;
    const char* message;
};

struct KernelRecord {
    Activity kind;
    uint8_t unused_4[2];
    uint16_t registers;
    uint8_t unused_8[8];
    uint64_t start;
    uint64_t end;
    uint8_t unused_32[8];
    uint32_t device;
    uint32_t context;
    uint32_t stream;
    uint32_t grid[3];
    uint32_t block[3];
    uint32_t static_shared_bytes;
    uint32_t dynamic_shared_bytes;
    uint32_t local_bytes;
    uint8_t unused_88[4];
    uint32_t correlation;
    uint8_t unused_96[8];
    const char* name;
    uint8_t unused_112[32];
    uint64_t graph_node;
};

struct CopyRecord {
    Activity kind;
    uint8_t direction;
    uint8_t source_memory;
    uint8_t target_memory;
    uint64_t bytes;
    uint64_t start;
    uint64_t end;
    uint32_t device;
    uint32_t context;
    uint32_t stream;
    uint32_t correlation;
    uint8_t unused_48[16];
    uint64_t graph_node;
};

struct PeerCopyRecord {
    Activity kind;
    uint8_t direction;
    uint8_t source_memory;
    uint8_t target_memory;
    uint64_t bytes;
    uint64_t start;
    uint64_t end;
    uint32_t device;
    uint32_t context;
    uint32_t stream;
    uint32_t source_device;
    uint8_t unused_48[4];
    uint32_t target_device;
    uint8_t unused_56[4];
    uint32_t correlation;
    uint8_t unused_64[8];
    uint64_t graph_node;
};

struct MemsetRecord {
    Activity kind;
    uint32_t value;
    uint64_t bytes;
    uint64_t start;
    uint64_t end;
    uint32_t device;
    uint32_t context;
    uint32_t stream;
    uint32_t correlation;
    uint8_t unused_48[2];
    uint16_t memory;
    uint8_t unused_52[12];
    uint64_t graph_node;
};

struct SynchronizationRecord {
    Activity kind;
    uint32_t type;
    uint64_t start;
    uint64_t end;
    uint32_t correlation;
    uint32_t context;
    uint32_t stream;
    uint32_t event;
};

struct AllocationRecord {
    Activity kind;
    uint32_t operation;
    uint32_t memory;
    uint32_t correlation;
    uint64_t address;
    uint64_t bytes;
    uint64_t time;
    uint8_t unused_40[12];
    uint32_t device;
    uint32_t context;
    uint32_t stream;
};

struct GraphRecord {
    Activity kind;
    uint32_t correlation;
    uint64_t start;
    uint64_t end;
    uint32_t device;
    uint32_t graph;
    uint32_t context;
    uint32_t stream;
};

struct CallRecord {
    Activity kind;
    uint32_t id;
    uint64_t start;
    uint64_t end;
    uint8_t unused_24[4];
    uint32_t thread;
    uint32_t correlation;
    uint32_t result;
};

using Subscriber = void*;
using Callback = void(void* user, CallbackDomain, uint32_t id, const void* data);
using BufferWanted = void(uint8_t** buffer, size_t* size, size_t* most_records);
using BufferFilled = void(void* context, uint32_t stream, uint8_t* buffer, size_t size,
                          size_t used);

// X(symbol, parameters) for each function. All of them return a Result.
#define RANKTAPE_CUPTI_FUNCTIONS(X)                                        \
    X(cuptiGetVersion, uint32_t*)                                          \
    X(cuptiGetTimestamp, uint64_t*)                                        \
    X(cuptiSubscribe, Subscriber*, Callback*, void*)                       \
    X(cuptiUnsubscribe, Subscriber)                                        \
    X(cuptiGetCallbackName, CallbackDomain, uint32_t, const char**)        \
    X(cuptiEnableCallback, uint32_t, Subscriber, CallbackDomain, uint32_t) \
    X(cuptiActivityRegisterCallbacks, BufferWanted*, BufferFilled*)        \
    X(cuptiActivityEnable, Activity)                                       \
    X(cuptiActivityDisable, Activity)                                      \
    X(cuptiActivitySetAttribute, Attribute, size_t*, void*)                \
    X(cuptiGetThreadIdType, ThreadIds*)                                    \
    X(cuptiSetThreadIdType, ThreadIds)                                     \
    X(cuptiActivityFlushAll, uint32_t)                                     \
    X(cuptiActivityGetNextRecord, uint8_t*, size_t, Activity**)            \
    X(cuptiActivityGetNumDroppedRecords, void*, uint32_t, size_t*)

// These are null in an older CUPTI. The first two came with CUDA 12.5, and the last with 12.8.
#define RANKTAPE_NEWER_CUPTI_FUNCTIONS(X)               \
    X(cuptiActivityEnableDriverApi, uint32_t, uint8_t)  \
    X(cuptiActivityEnableRuntimeApi, uint32_t, uint8_t) \
    X(cuptiActivityEnableAllSyncRecords, uint8_t)

enum class DeviceAttribute : uint32_t { multiprocessors = 16, major = 75, minor = 76 };

struct Uuid {
    uint8_t bytes[16];
};

// The second cuDeviceGetUuid came with CUDA 11.4, and tells MIG instances apart.
#define RANKTAPE_DRIVER_FUNCTIONS(X)        \
    X(cuDeviceGetCount, int*)               \
    X(cuDeviceGet, int*, int)               \
    X(cuDeviceGetName, char*, int, int)     \
    X(cuDeviceGetPCIBusId, char*, int, int) \
    X(cuDeviceGetUuid, Uuid*, int)          \
    X(cuDeviceGetUuid_v2, Uuid*, int)       \
    X(cuDeviceTotalMem_v2, size_t*, int)    \
    X(cuDeviceGetAttribute, int*, DeviceAttribute, int)

#define RANKTAPE_POINTER_TO(symbol, ...) Result (*symbol)(__VA_ARGS__);
#define RANKTAPE_LOOK_UP(table, symbol) \
    (table.symbol = reinterpret_cast<decltype(table.symbol)>(dlsym(library, #symbol)))

}  // namespace ranktape::cuda
