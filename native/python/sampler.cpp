#include "python/sampler.h"

#include <errno.h>
#include <sys/prctl.h>

#include "base/threads.h"
#include "preload/os_calls.h"
#include "python/framework_calls.h"
#include "tape/clock.h"

namespace ranktape::python::sampler {
namespace {

constexpr int64_t kLongestStopNs = 1000000000;  // a sample may be waiting for the GIL
constexpr int64_t kLongestStartNs = 100000000;  // under tracemalloc, `enter` needs the GIL
constexpr long kStopPollNs = 20000;

Hooks hooks;
uint32_t entries;  // counts the threads that are past `enter`
int64_t first_ns;
int64_t due_ns;  // outlasts the thread, or a job that forks often would never be sampled
pid_t owner;     // the process that has the thread, or 0
uint32_t turn;   // a thread ends when this changes
uint32_t wakeups;
pid_t sampling_tid;
bool has_exited;

template <class T>
T load(const T& shared) {
    return __atomic_load_n(&shared, __ATOMIC_SEQ_CST);
}

void* keep_sampling(void* given) {
    const auto own_turn = uint32_t(uintptr_t(given));
    prctl(PR_SET_NAME, "ranktape-stacks");
    ranktape_hide_os_calls();
    __atomic_store_n(&sampling_tid, pid_t(syscall(SYS_gettid)), __ATOMIC_SEQ_CST);
    hooks.enter();
    count_up(entries);
    for (uint32_t seen; seen = load(wakeups), load(turn) == own_turn;) {
        const int64_t call_due_ns = framework_calls::sample_if_due();
        const int64_t began_ns = clock_ns(CLOCK_MONOTONIC), stack_due_ns = load(due_ns);
        if (began_ns < stack_due_ns) {
            const int64_t soonest_ns = call_due_ns < stack_due_ns ? call_due_ns : stack_due_ns;
            if (began_ns < soonest_ns) timed_out_on(wakeups, seen, soonest_ns - began_ns);
            continue;
        }
        const auto period_ns = int64_t(1e9 * hooks.sample());
        if (period_ns <= 0) break;
        // A sample that was slow still leaves the GIL to the job for a while.
        const int64_t soonest_ns = clock_ns(CLOCK_MONOTONIC) + period_ns / 10;
        const int64_t next_ns =
            began_ns + period_ns > soonest_ns ? began_ns + period_ns : soonest_ns;
        __atomic_store_n(&due_ns, next_ns, __ATOMIC_SEQ_CST);
    }
    hooks.leave();
    return nullptr;
}

bool has_ended() {
    const pid_t tid = load(sampling_tid);
    return tid && syscall(SYS_tgkill, getpid(), tid, 0) < 0;
}

}  // namespace

bool stop() {
    if (__atomic_exchange_n(&owner, 0, __ATOMIC_SEQ_CST) != getpid()) return false;
    const int job_errno = errno;
    __atomic_add_fetch(&turn, 1, __ATOMIC_SEQ_CST);
    wake();
    const int64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + kLongestStopNs;
    while (!has_ended() && clock_ns(CLOCK_MONOTONIC) < deadline_ns) {
        const timespec pause{0, kStopPollNs};
        syscall(SYS_nanosleep, &pause, nullptr);
    }
    errno = job_errno;
    return true;
}

void resume() {
    if (load(has_exited) || __atomic_exchange_n(&owner, getpid(), __ATOMIC_SEQ_CST) == getpid()) {
        return;
    }
    const int job_errno = errno;
    __atomic_store_n(&sampling_tid, 0, __ATOMIC_SEQ_CST);
    const uint32_t entered = load(entries);
    if (!start_thread(keep_sampling, reinterpret_cast<void*>(uintptr_t(load(turn))))) {
        __atomic_store_n(&owner, 0, __ATOMIC_SEQ_CST);  // the job may start no more threads
    } else {
        const int64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + kLongestStartNs;
        while (load(entries) == entered && clock_ns(CLOCK_MONOTONIC) < deadline_ns) {
            timed_out_on(entries, entered, kLongestStartNs);
        }
    }
    errno = job_errno;
}

void start(const Hooks& given, double first_s) {
    hooks = given;
    first_ns = int64_t(1e9 * first_s);
    put_off();
    resume();
}

void wake() { count_up(wakeups); }

void put_off() { due_ns = clock_ns(CLOCK_MONOTONIC) + first_ns; }

void never_resume() { __atomic_store_n(&has_exited, true, __ATOMIC_SEQ_CST); }

}  // namespace ranktape::python::sampler
