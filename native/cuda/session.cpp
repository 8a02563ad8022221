#include "cuda/session.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "control/triggers.h"
#include "cuda/buffers.h"
#include "cuda/calls.h"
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
bool was_lent;

int borrowers;  // other profilers in the process that are using CUPTI now

template <class Visit>
void for_each_activity(Visit visit) {
    visit(Activity::kernel, "kernels");
    visit(Activity::copy, "copies");
    visit(Activity::peer_copy, "copies between GPUs");
    visit(Activity::memset, "memsets");
    visit(Activity::synchronization, "synchronisation");
    if (settings().cuda_allocations) visit(Activity::allocation, "allocations");
    if (settings().cuda_whole_graphs) visit(Activity::graph, "graphs as a whole");
}

bool try_to_switch() { return !__atomic_exchange_n(&is_switching, true, __ATOMIC_ACQUIRE); }
void end_switch() { __atomic_store_n(&is_switching, false, __ATOMIC_RELEASE); }

template <void (*kErrand)()>
void switching() {
    while (!try_to_switch()) sched_yield();
    kErrand();
    end_switch();
}

void turn_off() {
    record_calls(false);
    for_each_activity([](Activity kind, const char*) { cupti.cuptiActivityDisable(kind); });
    is_on = false;
}

void turn_on() {
    // A failure that hits every kind is one failure.
    struct {
        Result result = kSuccess;
        Text lost{256};
    } failed;
    for_each_activity([&failed](Activity kind, const char* what) {
        const Result result = cupti.cuptiActivityEnable(kind);
        if (result == kSuccess) return;
        failed.lost.add(failed.result ? ", " : "").add(what);
        if (!failed.result) failed.result = result;
    });
    succeeded(failed.result, "cuptiActivityEnable", failed.lost.data());
    record_calls(true);
    is_on = true;
}

void trace_gpu_work() {
    GpuClock::restart(was_lent);
    has_cupti = succeeded(cupti.cuptiActivityRegisterCallbacks(buffers::lend, buffers::take_back),
                          "cuptiActivityRegisterCallbacks", "all of CUDA");
    if (has_cupti && window::current()) turn_on();
    flusher::set_active(has_cupti);
}

void lend_cupti() {
    flusher::set_active(false);
    if (is_on) turn_off();
    if (has_cupti) flusher::flush(true);
    stop_following_calls();
    has_cupti = false;
    was_lent = true;
    tape::write_diagnostic("cupti_lent");
}

// Until 2026 torch.profiler never gave up its subscription, but GPU work can be had without one.
void reclaim_cupti() {
    // With this set, it finalises CUPTI at some later call, and a flush beside that would crash.
    const char* teardown = variable("TEARDOWN_CUPTI");
    if (teardown && strcmp(teardown, "0")) {
        return tape::write_diagnostic("cupti_not_returned",
                                      "all of CUDA, as TEARDOWN_CUPTI is set");
    }
    if (follow_calls() != kSuccess) {
        tape::write_diagnostic("cupti_not_returned", "CUDA calls, though not the GPU's work");
    }
    trace_gpu_work();
}

void start() {
    if (!load_cupti()) return;
    bind_driver();
    was_lent = __atomic_load_n(&borrowers, __ATOMIC_ACQUIRE) > 0;
    if (was_lent) {
        tape::write_diagnostic("cupti_lent");
    } else {
        if (!succeeded(follow_calls(), "cuptiSubscribe", "all of CUDA")) return;
        switching<trace_gpu_work>();
    }
    triggers::add_follower(follow_window);
    // CUDA does not survive a fork, and the child has no flusher.
    pthread_atfork(nullptr, nullptr, flusher::abandon);
    if (!flusher::start())
        tape::write_diagnostic("cupti_flush_stuck", "no thread could be started");
    // Registered during cuInit, this runs before the driver's own teardown. CUPTI is never
    // finalised, since that races with the job's other threads.
    atexit(finish);
}

}  // namespace

// CUPTI allows this inside a call's callback, where a trigger needs it to be done before it
// returns.
void follow_window() {
    if (flusher::is_abandoned() || !try_to_switch()) return;
    if (has_cupti && is_on != bool(window::current())) is_on ? turn_off() : turn_on();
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
