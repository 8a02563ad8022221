#include "python/sampler.h"

#include <errno.h>
#include <sys/prctl.h>

#include "base/attributes.h"
#include "base/threads.h"
#include "preload/os_calls.h"
#include "tape/clock.h"

namespace ranktape::python::sampler {
namespace {

constexpr int64_t kLongestStopNs = 1000000000;  // a sample may be waiting for the GIL
constexpr long kStopPollNs = 20000;

// Takes one sample, given the main thread. Returns the seconds until the next, or 0 for never.
using Sample = double (*)(pthread_t main_thread);

Sample sample;
pthread_t main_thread;
int64_t due_ns;  // outlasts the thread, or a job that forks often would never be sampled
pid_t owner;     // the process that has the thread, or 0
uint32_t turn;   // a thread ends when this changes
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
    while (load(turn) == own_turn) {
        if (const int64_t left_ns = load(due_ns) - clock_ns(CLOCK_MONOTONIC); left_ns > 0) {
            timed_out_on(turn, own_turn, left_ns);
            continue;
        }
        const double seconds = sample(main_thread);
        if (!(seconds > 0)) break;
        const int64_t next_ns = clock_ns(CLOCK_MONOTONIC) + int64_t(1e9 * seconds);
        __atomic_store_n(&due_ns, next_ns, __ATOMIC_SEQ_CST);
    }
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
    count_up(turn);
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
    if (!start_thread(keep_sampling, reinterpret_cast<void*>(uintptr_t(load(turn))))) {
        __atomic_store_n(&owner, 0, __ATOMIC_SEQ_CST);  // the job may start no more threads
    }
    errno = job_errno;
}

}  // namespace ranktape::python::sampler

using namespace ranktape;
using namespace ranktape::python::sampler;

RANKTAPE_EXPORT void ranktape_start_sampler(Sample given, pthread_t main, double first_s) {
    sample = given;
    main_thread = main;
    due_ns = clock_ns(CLOCK_MONOTONIC) + int64_t(1e9 * first_s);
    resume();
}

// In the child of a fork, whose one thread is its main one.
RANKTAPE_EXPORT void ranktape_restart_sampler() {
    main_thread = pthread_self();
    resume();
}

// No sample may begin while the interpreter is taken apart.
RANKTAPE_EXPORT void ranktape_end_sampler() {
    __atomic_store_n(&has_exited, true, __ATOMIC_SEQ_CST);
    stop();
}
