// What the doubles of the CUDA driver and of CUPTI share, as the real ones do in private.
// Times are CLOCK_MONOTONIC's. A GPU needs no thread: work has ended once its end has passed.
#pragma once

#include <cupti.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define NEVER UINT64_MAX

typedef struct {
    CUpti_ActivityKind kind;
    uint32_t correlation, device, context, stream;
    uint64_t start, end;
    const char* name;
    uint32_t grid[3], block[3], registers, static_shared, dynamic_shared;
    uint64_t bytes, address, graph_node;
    uint32_t type;  // of a copy, a synchronisation or an allocation; a memset's value; a graph's id
    uint32_t source_memory, target_memory, source_device, target_device;
    uint32_t result, thread;  // of a call or a query
} Work;

typedef struct {
    CUpti_CallbackDomain domain;
    uint32_t id, correlation, result;
    const char* kernel;
} Call;

typedef struct {
    void (*on_call)(const Call*, CUpti_ApiCallbackSite);
    void (*on_work)(const Work*);
    bool is_starting, has_started;  // inside cuInit, and after it
    bool traces_whole_graphs;
    int flushes;          // under way
    int blocked_copies;   // to pageable memory
    uint64_t tool_bytes;  // the GPU memory that CUPTI has taken
    int64_t clock_shift_ns;
    bool is_capturing;
    bool capture_spoilt;
    uint32_t last_correlation;
} Machine;

extern Machine machine;  // in the driver

// A call made inside another shares its correlation id.
Call begin_call(CUpti_CallbackDomain domain, uint32_t id, const char* kernel);
CUresult end_call(Call* call, CUresult result);

static inline uint64_t now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static inline void sleep_ns(uint64_t ns) {
    nanosleep(&(struct timespec){(time_t)(ns / 1000000000), (long)(ns % 1000000000)}, NULL);
}

// A breach of NVIDIA's contract, which on a GPU might only sometimes do harm.
static inline void forbid(bool happened, const char* what) {
    if (!happened) return;
    fprintf(stderr, "forbidden: %s\n", what);
    abort();
}
