// A second CUPTI client, which does with CUPTI what torch.profiler does. It counts kernels.
#pragma once

#include <cupti.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>

#define CUPTI(function) \
    ((__typeof__(&function))dlsym(dlopen(getenv("RANKTAPE_CUPTI"), RTLD_NOW), #function))

static long other_kernels;
static __typeof__(&cuptiActivityGetNextRecord) next_record;

static void ignore_call(void* user, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                        const void* data) {
    (void)user, (void)domain, (void)id, (void)data;
}

// Its buffers have a size of their own, by which it knows them.
enum { kOtherBufferBytes = 65528 };

static void give_buffer(uint8_t** buffer, size_t* size, size_t* most) {
    *buffer = malloc(*size = kOtherBufferBytes);
    *most = 0;
}

static void count_kernels(CUcontext context, uint32_t stream, uint8_t* buffer, size_t size,
                          size_t used) {
    (void)context, (void)stream;
    if (size != kOtherBufferBytes) return;
    long count = 0;
    for (CUpti_Activity* record = NULL; next_record(buffer, used, &record) == CUPTI_SUCCESS;) {
        count += record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
    }
    __atomic_add_fetch(&other_kernels, count, __ATOMIC_RELAXED);
    free(buffer);
}

static uint64_t other_clock(void) { return 0; }

// A session of the CPU alone takes the buffers and the clock all the same.
static inline void start_other_profiler(bool with_kernels) {
    next_record = CUPTI(cuptiActivityGetNextRecord);
    CUPTI(cuptiActivityRegisterTimestampCallback)(other_clock);
    CUPTI(cuptiActivityRegisterCallbacks)(give_buffer, count_kernels);
    if (with_kernels) CUPTI(cuptiActivityEnable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}

static inline long stop_other_profiler(void) {
    CUPTI(cuptiActivityDisable)(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    CUPTI(cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
    return __atomic_exchange_n(&other_kernels, 0, __ATOMIC_RELAXED);
}

static inline int thread_id_type(void) {
    CUpti_ActivityThreadIdType type;
    CUPTI(cuptiGetThreadIdType)(&type);
    return type;
}

// Null if it was refused.
static inline CUpti_SubscriberHandle subscribe_other_profiler(void) {
    CUpti_SubscriberHandle handle = NULL;
    return CUPTI(cuptiSubscribe)(&handle, ignore_call, NULL) == CUPTI_SUCCESS ? handle : NULL;
}
