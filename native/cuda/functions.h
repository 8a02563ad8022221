// What the recorder knows of CUDA's functions. It goes by name, since each release of CUDA adds
// versions of them under new numbers.
#pragma once

#include <stdint.h>
#include <string.h>

namespace ranktape::cuda {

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

// Frameworks make these calls several times for each launch, or poll with them. They take no time.
// clang-format off
constexpr const char* kChatty[] = {
    "cudaGetDevice", "cudaSetDevice", "cudaGetDeviceCount", "cudaDeviceGetAttribute",
    "cudaGetLastError", "cudaPeekAtLastError", "cudaGetErrorString", "cudaPointerGetAttributes",
    "cudaEventQuery", "cudaStreamIsCapturing", "cudaStreamGetCaptureInfo",
    "cudaThreadExchangeStreamCaptureMode",
    "cuCtxGetCurrent", "cuCtxSetCurrent", "cuCtxPushCurrent", "cuCtxPopCurrent", "cuCtxGetDevice",
    "cuDeviceGet", "cuDeviceGetCount", "cuDeviceGetAttribute", "cuDevicePrimaryCtxGetState",
    "cuPointerGetAttribute", "cuPointerGetAttributes", "cuKernelGetAttribute",
    // The runtime calls these, and muting it alone would bring them to light.
    "cuEventQuery", "cuStreamIsCapturing", "cuStreamGetCaptureInfo",
    "cuThreadExchangeStreamCaptureMode"};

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

// A symbol is CUPTI's constant, such as "cudaLaunchKernel_v7000". Versions and per-thread variants
// follow an underscore.
inline bool is_version_of(const char* symbol, const char* name) {
    const size_t size = strlen(name);
    return !strncmp(symbol, name, size) && (!symbol[size] || symbol[size] == '_');
}

inline bool is_chatty(const char* symbol) {
    for (const char* name : kChatty) {
        if (is_version_of(symbol, name)) return true;
    }
    return symbol[0] == '_';  // the compiler's own, such as __cudaPushCallConfiguration
}

inline Role role_of(const char* symbol) {
    if (strncmp(symbol, "cu", 2)) return Role::plain;
    const char* bare = symbol + (strncmp(symbol, "cuda", 4) ? 2 : 4);
    for (const auto& known : kRoles) {
        if (is_version_of(bare, known.name)) return known.role;
    }
    return Role::plain;
}

inline bool launches(Role role) { return role == Role::launch || role == Role::graph_launch; }

}  // namespace ranktape::cuda
