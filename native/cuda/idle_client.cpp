// libranktape-idle.so: a CUPTI client that asks for what the recorder asks for, and discards it.
// What a job costs under it is CUPTI's share of the overhead. `ranktape gpu-check` injects it.
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>

#include "base/attributes.h"
#include "cuda/abi.h"
#include "cuda/functions.h"
#include "cuda/locate.h"
#include "process/settings.h"

namespace ranktape::cuda {
namespace {

struct {
    RANKTAPE_CUPTI_FUNCTIONS(RANKTAPE_POINTER_TO)
    RANKTAPE_NEWER_CUPTI_FUNCTIONS(RANKTAPE_POINTER_TO)
} cupti;

size_t buffer_bytes = 64 << 10;
uint64_t buffers_given;

void give(uint8_t** buffer, size_t* size, size_t* most_records) {
    *buffer = static_cast<uint8_t*>(malloc(buffer_bytes));
    *size = *buffer ? buffer_bytes : 0;
    *most_records = 0;
    __atomic_add_fetch(&buffers_given, 1, __ATOMIC_RELAXED);
}

void discard(void*, uint32_t, uint8_t* buffer, size_t, size_t) { free(buffer); }

void ignore(void*, CallbackDomain, uint32_t, const void*) {}

void trace_calls(CallbackDomain domain, Subscriber subscriber) {
    const bool is_driver = domain == CallbackDomain::driver;
    const auto enable_record =
        is_driver ? cupti.cuptiActivityEnableDriverApi : cupti.cuptiActivityEnableRuntimeApi;
    if (!subscriber) {
        cupti.cuptiActivityEnable(is_driver ? Activity::driver_call : Activity::runtime_call);
    }
    for (uint32_t id = 1; id < kMostFunctions; ++id) {
        const char* symbol = nullptr;
        if (cupti.cuptiGetCallbackName(domain, id, &symbol) != kSuccess || !symbol) continue;
        if (subscriber) cupti.cuptiEnableCallback(!is_chatty(symbol), subscriber, domain, id);
        if (!subscriber && enable_record && is_chatty(symbol)) enable_record(id, 0);
    }
}

void start() {
    Text path(PATH_MAX), failure(PATH_MAX);
    void* library = open_cupti(path, failure);
    if (!library) return;
#define RANKTAPE_REQUIRE(symbol, ...) \
    if (!RANKTAPE_LOOK_UP(cupti, symbol)) return;
#define RANKTAPE_BIND(symbol, ...) RANKTAPE_LOOK_UP(cupti, symbol);
    RANKTAPE_CUPTI_FUNCTIONS(RANKTAPE_REQUIRE)
    RANKTAPE_NEWER_CUPTI_FUNCTIONS(RANKTAPE_BIND)
    if (const char* kib = variable("RANKTAPE_IDLE_BUFFER_KIB")) {
        buffer_bytes = size_t(atoi(kib)) << 10;
    }
    const char* calls = variable("RANKTAPE_IDLE_CALLS");  // callbacks, records or none
    Subscriber subscriber = nullptr;
    if (!calls || !strcmp(calls, "callbacks")) {
        if (cupti.cuptiSubscribe(&subscriber, ignore, nullptr) != kSuccess) return;
    }
    cupti.cuptiActivityRegisterCallbacks(give, discard);
    for (const auto& it : kUsualActivities) cupti.cuptiActivityEnable(it.kind);
    if (calls && !strcmp(calls, "none")) return;
    trace_calls(CallbackDomain::runtime, subscriber);
    trace_calls(CallbackDomain::driver, subscriber);
}

}  // namespace
}  // namespace ranktape::cuda

RANKTAPE_EXPORT int InitializeInjection() {
    static bool has_started;
    if (!__atomic_exchange_n(&has_started, true, __ATOMIC_RELAXED)) ranktape::cuda::start();
    return 1;
}

// Shows that the client was on.
RANKTAPE_EXPORT uint64_t ranktape_idle_buffers() {
    return __atomic_load_n(&ranktape::cuda::buffers_given, __ATOMIC_RELAXED);
}
