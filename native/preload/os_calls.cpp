#include "preload/os_calls.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/memory.h"
#include "process/settings.h"
#include "tape/recording.h"

using namespace ranktape;

namespace {

constexpr int64_t kLongestWaitAtForkNs = 100000000;

pid_t recorded_pid;  // 0 until the recorder is ready
uint32_t writers, forks;
__thread bool is_hidden;

// A fork takes the tape's lock and then other libraries' locks, one of which a thread may have
// just been given. So no call is written during a fork.
void before_fork() {
    __atomic_add_fetch(&forks, 1, __ATOMIC_SEQ_CST);
    const int64_t deadline = clock_ns(CLOCK_MONOTONIC) + kLongestWaitAtForkNs;
    while (__atomic_load_n(&writers, __ATOMIC_SEQ_CST) && clock_ns(CLOCK_MONOTONIC) < deadline)
        sched_yield();
}

void after_fork_in_parent() { __atomic_sub_fetch(&forks, 1, __ATOMIC_SEQ_CST); }

void after_fork_in_child() {
    writers = forks = 0;
    recorded_pid = getpid();
}

void write_call(OsCall began, const char* name, int64_t result) {
    const uint64_t now = ticks();
    const auto describe = [name](Text& text) { add_kind_and_name(text, "osrt", name); };
    Values values;
    values.add(ValueType::result, uint64_t(result));
    if (Recording log; log) {
        log->add_past_range(make_label(salted(hash_string(name), 'o'), describe), began.ticks, now,
                            values);
    }
}

}  // namespace

void ranktape_start_os_calls() {
    WithoutMalloc::require();
    if (!start_recorder() || !settings().osrt) return;
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
    __atomic_store_n(&recorded_pid, getpid(), __ATOMIC_RELEASE);
}

void ranktape_hide_os_calls() { is_hidden = true; }

// It reads the page and does not follow it, which would take the lock.
OsCall ranktape_begin_os_call() {
    const bool is_wanted = __atomic_load_n(&recorded_pid, __ATOMIC_ACQUIRE) &&
                           __atomic_load_n(&control->gate(), __ATOMIC_RELAXED) & 1;
    if (!is_wanted || is_hidden || WithoutMalloc::is_active()) return {};
    return {ticks(), clock_ns(CLOCK_MONOTONIC)};
}

void ranktape_end_os_call(OsCall began, const char* name, int64_t result) {
    if (clock_ns(CLOCK_MONOTONIC) - began.ns < settings().osrt_threshold_ns) return;
    // After vfork or a bare clone, no handler has told the recorder that this is another process.
    if (getpid() != __atomic_load_n(&recorded_pid, __ATOMIC_RELAXED) || ThreadLogs::is_busy())
        return;
    const int job_errno = errno;
    WithoutMalloc careful;
    __atomic_add_fetch(&writers, 1, __ATOMIC_SEQ_CST);
    if (!__atomic_load_n(&forks, __ATOMIC_SEQ_CST)) write_call(began, name, result);
    __atomic_sub_fetch(&writers, 1, __ATOMIC_SEQ_CST);
    errno = job_errno;
}
