#include "cuda/session.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "control/triggers.h"
#include "cuda/activities.h"
#include "cuda/buffers.h"
#include "cuda/calls.h"
#include "cuda/correlation.h"
#include "cuda/cupti.h"
#include "cuda/devices.h"
#include "cuda/flusher.h"
#include "cuda/gpu_clock.h"
#include "cuda/locate.h"
#include "process/settings.h"
#include "tape/recording.h"

namespace ranktape::cuda {
namespace {

// Whoever sets `is_switching` may touch the others. No thread waits for it inside a callback.
bool is_switching;
bool has_cupti;  // our buffers are registered
bool is_on;

int borrowers;  // other profilers in the process that are using CUPTI now
bool was_lent;  // perhaps before CUDA started

bool try_to_switch() { return !__atomic_exchange_n(&is_switching, true, __ATOMIC_ACQUIRE); }
void end_switch() { __atomic_store_n(&is_switching, false, __ATOMIC_RELEASE); }

template <void (*kRequest)()>
void switching() {
    while (!try_to_switch()) sched_yield();
    kRequest();
    end_switch();
}

void turn_off() {
    record_calls(false);
    activities::turn_off();
    is_on = false;
}

void turn_on(bool as_cuda_starts) {
    activities::turn_on(as_cuda_starts);
    record_calls(true);
    is_on = true;
}

void trace_gpu_work() {
    const bool is_after_loan = __atomic_load_n(&was_lent, __ATOMIC_RELAXED);
    GpuClock::restart(is_after_loan);
    has_cupti = succeeded(cupti.cuptiActivityRegisterCallbacks(buffers::lend, buffers::take_back),
                          "cuptiActivityRegisterCallbacks", "all of CUDA");
    if (has_cupti && window::wants_detail()) turn_on(!is_after_loan);
    flusher::set_active(has_cupti);
}

void lend_cupti() {
    flusher::set_active(false);
    if (is_on) turn_off();
    if (has_cupti) flusher::drain();
    stop_following_calls();
    has_cupti = false;
    tape::write_diagnostic("cupti_lent");
}

void reclaim_cupti() {
    // With this set, Kineto finalises CUPTI at some later call, and a flush beside that would
    // crash.
    const char* teardown = variable("TEARDOWN_CUPTI");
    if (teardown && strcmp(teardown, "0")) {
        return tape::write_diagnostic("cupti_not_returned",
                                      "all of CUDA, as TEARDOWN_CUPTI is set");
    }
    restart_correlation();
    // Until 2026 Kineto never gave up its subscription, but activity records need none.
    if (const Result result = follow_calls(); result == kAlreadySubscribed) {
        static bool is_said;
        if (!is_said) tape::write_diagnostic("cuda_calls_buffered");
        is_said = true;
    } else if (!succeeded(result, "cuptiSubscribe", "all of CUDA from then on")) {
        return;
    }
    trace_gpu_work();
}

void start() {
    if (!load_cupti()) return;
    bind_driver();
    if (activities::is_fragile()) tape::write_diagnostic("cupti_fragile");
    if (__atomic_load_n(&borrowers, __ATOMIC_ACQUIRE) > 0) {
        tape::write_diagnostic("cupti_lent");
    } else if (__atomic_load_n(&was_lent, __ATOMIC_RELAXED)) {
        switching<reclaim_cupti>();
    } else {
        if (!succeeded(follow_calls(), "cuptiSubscribe", "all of CUDA")) return;
        switching<trace_gpu_work>();
    }
    triggers::add_follower(follow_window);
    if (!flusher::start()) {
        tape::write_diagnostic("cupti_flush_stuck", "no thread could be started");
    }
    // Registered during cuInit, this runs before the driver's own teardown. CUPTI is never
    // finalised, since that races with the job's other threads.
    atexit(finish);
}

}  // namespace

// CUPTI allows this inside a call's callback, where a trigger needs it to be done before it
// returns.
void follow_window() {
    if (flusher::is_abandoned() || !try_to_switch()) return;
    if (has_cupti && is_on != window::wants_detail()) is_on ? turn_off() : turn_on(false);
    end_switch();
}

void finish() {
    flusher::run([] {
        flusher::set_active(false);
        if (has_cupti) flusher::flush(true);
    });
    flusher::abandon();
}

}  // namespace ranktape::cuda

using namespace ranktape;

// The driver calls this from cuInit. It returns 1 whatever happens, so that the job goes on.
RANKTAPE_EXPORT int InitializeInjection() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const int job_errno = errno;
    if (start_recorder()) pthread_once(&once, cuda::start);
    errno = job_errno;
    return 1;
}

// CUPTI serves one profiler at a time, and one that the job starts itself comes first.
RANKTAPE_EXPORT void ranktape_lend_cupti() {
    __atomic_store_n(&cuda::was_lent, true, __ATOMIC_RELAXED);
    if (__atomic_fetch_add(&cuda::borrowers, 1, __ATOMIC_ACQ_REL) == 0) {
        cuda::flusher::run(cuda::switching<cuda::lend_cupti>);
    }
}

RANKTAPE_EXPORT void ranktape_reclaim_cupti() {
    if (__atomic_sub_fetch(&cuda::borrowers, 1, __ATOMIC_ACQ_REL) == 0) {
        cuda::flusher::run(cuda::switching<cuda::reclaim_cupti>);
    }
}

// For `ranktape status`: the path of the libcupti that injection would use, or why there is none.
RANKTAPE_EXPORT int ranktape_find_cupti(char* answer, size_t capacity) {
    Text path(PATH_MAX), failure(PATH_MAX);
    const bool found = cuda::open_cupti(path, failure);
    snprintf(answer, capacity, "%s", (found ? path : failure).data());
    return found;
}
