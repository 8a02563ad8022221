#include "cuda/calls.h"

#include <string.h>

#include "base/hash.h"
#include "control/triggers.h"
#include "cuda/correlation.h"
#include "cuda/cupti.h"
#include "cuda/devices.h"
#include "cuda/flusher.h"
#include "cuda/session.h"
#include "process/settings.h"
#include "tape/recording.h"

namespace ranktape::cuda {
namespace {

// From `begin_capture` on, a function is followed outside windows too.
enum class Role : uint8_t {
    plain,
    launch,
    graph_launch,
    begin_capture,
    end_capture,
    teardown,
    profiler_start,
    profiler_stop
};

struct Function {
    const char* symbol;  // CUPTI's constant, such as "cudaLaunchKernel_v7000"
    uint64_t hash;
    Role role;
};

Function driver_functions[kMostFunctions];
Function runtime_functions[kMostFunctions];

Subscriber subscriber;
bool launched;
int captures;

// Frameworks make these calls several times for each launch, and they take no time.
// clang-format off
constexpr const char* kChatty[] = {
    "cudaGetDevice", "cudaSetDevice", "cudaGetDeviceCount", "cudaDeviceGetAttribute",
    "cudaGetLastError", "cudaPeekAtLastError", "cudaGetErrorString", "cudaPointerGetAttributes",
    "cuCtxGetCurrent", "cuCtxSetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuCtxGetDevice",
    "cuDeviceGet", "cuDeviceGetCount", "cuDeviceGetAttribute", "cuDevicePrimaryCtxGetState",
    "cuPointerGetAttribute", "cuPointerGetAttributes"};

// By name, since each release of CUDA adds versions of these under new numbers.
constexpr struct { const char* name; Role role; } kRoles[] = {
    {"LaunchKernel", Role::launch}, {"LaunchKernelEx", Role::launch},
    {"LaunchKernelExC", Role::launch}, {"LaunchCooperativeKernel", Role::launch},
    {"GraphLaunch", Role::graph_launch},
    {"StreamBeginCapture", Role::begin_capture}, {"StreamBeginCaptureToGraph", Role::begin_capture},
    {"StreamBeginRecaptureToGraph", Role::begin_capture}, {"StreamEndCapture", Role::end_capture},
    {"DeviceReset", Role::teardown}, {"DevicePrimaryCtxReset", Role::teardown},
    {"CtxDestroy", Role::teardown},
    {"ProfilerStart", Role::profiler_start}, {"ProfilerStop", Role::profiler_stop}};
// clang-format on

// Versions and per-thread variants follow an underscore.
bool is_version_of(const char* symbol, const char* name) {
    const size_t size = strlen(name);
    return !strncmp(symbol, name, size) && (!symbol[size] || symbol[size] == '_');
}

bool is_chatty(const char* symbol) {
    for (const char* name : kChatty) {
        if (is_version_of(symbol, name)) return true;
    }
    return symbol[0] == '_';  // the compiler's own, such as __cudaPushCallConfiguration
}

Role role_of(const char* symbol) {
    if (strncmp(symbol, "cu", 2)) return Role::plain;
    const char* bare = symbol + (strncmp(symbol, "cuda", 4) ? 2 : 4);
    for (const auto& known : kRoles) {
        if (is_version_of(bare, known.name)) return known.role;
    }
    return Role::plain;
}

// As in nsys's tables, only a version of four digits is taken off the name.
size_t size_of_name(const char* symbol) {
    const size_t size = strlen(symbol);
    return size > 6 && !strncmp(symbol + size - 6, "_v", 2) ? size - 6 : size;
}

const void* token_of(CallbackDomain domain, const CallbackData& call) {
    return reinterpret_cast<const void*>(uintptr_t(call.correlation) << 2 | uintptr_t(domain));
}

// The runtime does its work through the driver, under the same id. That is one call.
bool is_inside_runtime(const Recording& log, CallbackDomain domain, const CallbackData& call) {
    return domain == CallbackDomain::driver &&
           log->innermost_token(kCudaLane) == token_of(CallbackDomain::runtime, call);
}

void enter(CallbackDomain domain, const Function& function, const CallbackData& call) {
    const uint32_t window = window::current();
    if (__builtin_expect(!window, false)) return follow_window();
    Recording log(window);
    if (!log || is_inside_runtime(log, domain, call)) return;
    const bool launches = function.role == Role::launch || function.role == Role::graph_launch;
    const bool captured = launches && is_capturing();
    const char* kernel = function.role == Role::launch ? call.kernel : nullptr;
    if (launches && !captured && !__atomic_load_n(&launched, __ATOMIC_RELAXED)) {
        __atomic_store_n(&launched, true, __ATOMIC_RELAXED);
    }
    const auto describe = [&](Text& text) {
        text.add("cuda_api").next_field().add(function.symbol, size_of_name(function.symbol));
        text.next_field().add(domain == CallbackDomain::driver ? "driver" : "runtime");
        text.next_field().add(function.symbol).next_field().next_field().next_field().next_field();
        if (launches) text.add(captured ? "captured" : "launch");
        text.next_field().next_field();
        if (kernel) add_within_limit(text, kernel);
    };
    uint64_t hash = salted(function.hash, captured);
    if (kernel) hash = hash_bytes(hash, kernel, strlen(kernel));
    Values values;
    values.add(ValueType::correlation, widen_correlation(call.correlation));
    log->push(kCudaLane, make_label(hash, describe), values, token_of(domain, call));
}

void leave(CallbackDomain domain, const CallbackData& call, uint32_t result) {
    Recording log;
    if (!log || is_inside_runtime(log, domain, call)) return;
    Values values;
    if (result) values.add(ValueType::result, result);
    log->pop(kCudaLane, &values, token_of(domain, call));
}

// Only the driver's calls count, or the runtime's would count twice. A capture that went wrong
// ends all the same, with an error.
RANKTAPE_RARE void count_captures(Role role, uint32_t result) {
    if (role == Role::begin_capture && !result) __atomic_add_fetch(&captures, 1, __ATOMIC_RELAXED);
    if (role == Role::end_capture && is_capturing()) {
        __atomic_sub_fetch(&captures, 1, __ATOMIC_RELAXED);
    }
}

RANKTAPE_RARE void before_special(Role role) {
    if (role == Role::teardown) flusher::flush_now();
    if (role == Role::profiler_stop) triggers::on_profiler_stop();
}

RANKTAPE_RARE void after_special(Role role, bool is_driver, uint32_t result) {
    if (is_driver) count_captures(role, result);
    if (role == Role::profiler_start) triggers::on_profiler_start();
}

RANKTAPE_RARE void on_fatal_error(const StateData& state) {
    flusher::abandon();
    Text call(512);
    call.add("CUPTI shut itself down");
    if (state.message) call.add(" (").add(state.message).add(')');
    succeeded(state.result ? state.result : 999, call.data(), "all of CUDA from then on");
}

RANKTAPE_HOT void on_callback(void*, CallbackDomain domain, uint32_t id, const void* data) {
    if (!data || id >= kMostFunctions) return;
    if (domain == CallbackDomain::state) {
        if (id == kFatalErrorCallback) on_fatal_error(*static_cast<const StateData*>(data));
        return;
    }
    const bool is_driver = domain == CallbackDomain::driver;
    const Function& function = (is_driver ? driver_functions : runtime_functions)[id];
    if (!function.symbol || is_describing_devices()) return;
    const auto& call = *static_cast<const CallbackData*>(data);
    const bool is_special = __builtin_expect(function.role >= Role::begin_capture, false);
    if (call.site == kOnEntry) {
        if (is_special) before_special(function.role);
        return enter(domain, function, call);
    }
    const uint32_t result = call.result ? *call.result : 0;
    leave(domain, call, result);
    if (is_special) after_special(function.role, is_driver, result);
}

void name_functions(CallbackDomain domain, Function* functions) {
    for (uint32_t id = 1; id < kMostFunctions; ++id) {
        const char* symbol = nullptr;
        if (cupti.cuptiGetCallbackName(domain, id, &symbol) != kSuccess || !symbol) continue;
        if (is_chatty(symbol) && !settings().cuda_all_calls) continue;
        if (!functions[id].symbol) {
            functions[id] = {symbol, salted(hash_string(symbol), kCudaLane), role_of(symbol)};
        }
        if (functions[id].role >= Role::begin_capture)
            cupti.cuptiEnableCallback(1, subscriber, domain, id);
    }
}

// Returns the first failure.
Result set_callbacks(CallbackDomain domain, const Function* functions, bool is_on) {
    Result failure = kSuccess;
    for (uint32_t id = 1; id < kMostFunctions; ++id) {
        if (!functions[id].symbol || functions[id].role >= Role::begin_capture) continue;
        const Result result = cupti.cuptiEnableCallback(is_on, subscriber, domain, id);
        if (!failure && functions[id].role == Role::launch) failure = result;
    }
    return failure;
}

}  // namespace

Result follow_calls() {
    if (const Result refusal = cupti.cuptiSubscribe(&subscriber, on_callback, nullptr)) {
        subscriber = nullptr;
        return refusal;
    }
    // Older CUPTI has no such domain, and refuses it.
    cupti.cuptiEnableCallback(1, subscriber, CallbackDomain::state, kFatalErrorCallback);
    name_functions(CallbackDomain::runtime, runtime_functions);
    name_functions(CallbackDomain::driver, driver_functions);
    return kSuccess;
}

void record_calls(bool is_on) {
    if (!subscriber) return;
    succeeded(set_callbacks(CallbackDomain::runtime, runtime_functions, is_on),
              "cuptiEnableCallback", "runtime calls");
    succeeded(set_callbacks(CallbackDomain::driver, driver_functions, is_on), "cuptiEnableCallback",
              "driver calls");
}

void stop_following_calls() {
    if (subscriber) cupti.cuptiUnsubscribe(subscriber);
    subscriber = nullptr;
    __atomic_store_n(&captures, 0, __ATOMIC_RELAXED);
}

bool take_launched() { return __atomic_exchange_n(&launched, false, __ATOMIC_RELAXED); }

bool is_capturing() { return __atomic_load_n(&captures, __ATOMIC_RELAXED) > 0; }

}  // namespace ranktape::cuda
