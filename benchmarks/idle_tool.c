// A CUPTI client that asks for what the recorder asks for, and does nothing with it. What a job
// costs under this is the doubles' share, and not the recorder's.
#include "other_profiler.h"

static void flush_at_exit(void) { stop_other_profiler(); }

int InitializeInjection(void) {
    const CUpti_SubscriberHandle handle = subscribe_other_profiler();
    CUPTI(cuptiEnableCallback)(1, handle, CUPTI_CB_DOMAIN_RUNTIME_API,
                               CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000);
    CUPTI(cuptiEnableCallback)(1, handle, CUPTI_CB_DOMAIN_DRIVER_API,
                               CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel);
    start_other_profiler(true);
    atexit(flush_at_exit);
    return 1;
}
