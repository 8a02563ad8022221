#include "python/framework_calls.h"

#include "base/mutex.h"
#include "monitor/history.h"
#include "process/core_time.h"
#include "process/settings.h"
#include "python/agent_label.h"
#include "python/sampler.h"
#include "tape/clock.h"
#include "tape/recording.h"

namespace ranktape::python::framework_calls {
namespace {

constexpr int64_t kSamplesInACall = 16;
constexpr int64_t kShortestPeriodNs = 2000000, kShortestMonitoredPeriodNs = 8000000;
constexpr int64_t kLongestPeriodNs = 50000000;
// The CPU time of a thread that is running on another core is only as fresh as the last tick.
constexpr int64_t kTickNs = 4000000;
constexpr int64_t kShortestSleepNs = 500000;
constexpr double kMostCoreWait = 7;
constexpr double kBackground = 0.15;  // of a core: polling threads and the sampler use less

struct Reading {
    int64_t time_ns, cpu_ns;
    uint64_t ticks;
};

Mutex mutex;  // guards the state, and is never held while the GIL is asked for

struct State {
    bool is_in_call, is_synchronous;
    pthread_t caller;
    uint32_t own_work;
    Reading entered, last;
    int64_t usual_ns;   // of the longer calls
    int64_t due_ns;     // 0 while the sampler is not coming back for a call
    int64_t asleep_ns;  // up to the last reading, and not yet written
    double core_wait;   // the threads' wait for a core, for each unit of CPU time
} state;

Object* poll;

int64_t at_most(int64_t value, int64_t limit) { return value < limit ? value : limit; }
int64_t at_least(int64_t value, int64_t limit) { return value > limit ? value : limit; }

Reading take_reading() {
    return {clock_ns(CLOCK_MONOTONIC), clock_ns(CLOCK_PROCESS_CPUTIME_ID), ticks()};
}

int64_t period_ns() {
    const int64_t length_ns = at_least(state.usual_ns, state.last.time_ns - state.entered.time_ns);
    return at_least(at_most(length_ns / kSamplesInACall, kLongestPeriodNs),
                    settings().is_monitored ? kShortestMonitoredPeriodNs : kShortestPeriodNs);
}

// The range has the sleep's length, and ends with the last reading.
void write_sleep(const Locked&) {
    const int64_t asleep_ns = state.asleep_ns;
    state.asleep_ns = 0;
    if (asleep_ns < kShortestSleepNs) return;
    if (state.is_synchronous) history::add_wait(double(asleep_ns));
    const double ticks_per_ns = double(state.last.ticks - state.entered.ticks) /
                                double(state.last.time_ns - state.entered.time_ns);
    if (Recording log; log) {
        log->add_past_range(AgentLabel("sleep\0asleep\xff"),
                            state.last.ticks - uint64_t(ticks_per_ns * double(asleep_ns)),
                            state.last.ticks, Values());
    }
}

void sample(const Locked& lock) {
    if (!state.is_in_call) return;
    const Reading now = take_reading();
    // A thread that waits for a core is not asleep. A cgroup's quota stops the sampler too.
    const double stretch = 1 + state.core_wait;
    const int64_t cpu_ns = now.cpu_ns - state.last.cpu_ns;
    const bool is_quiet = double(cpu_ns) < kBackground * double(now.time_ns - state.last.time_ns);
    const auto at_work_ns = is_quiet ? 0 : int64_t(stretch * double(cpu_ns));
    const int64_t seen_until_ns = at_most(now.time_ns, state.last.time_ns + period_ns() + kTickNs);
    const int64_t idle_ns = state.own_work ? 0 : seen_until_ns - state.last.time_ns - at_work_ns;
    // Work beyond the interval may be that of the one before, counted late.
    state.asleep_ns += at_least(idle_ns, -at_most(state.asleep_ns, int64_t(stretch * kTickNs)));
    if (idle_ns <= 0) write_sleep(lock);
    state.last = now;
}

void call_poll() {
    const int gil = api.PyGILState_Ensure();
    const int64_t began_ns = clock_ns(CLOCK_MONOTONIC);
    api.Py_DecRef(api.PyObject_CallObject(poll, nullptr));
    api.PyErr_Clear();
    history::overhead_s += double(clock_ns(CLOCK_MONOTONIC) - began_ns) / 1e9;
    api.PyGILState_Release(gil);
}

}  // namespace

void enter(bool is_synchronous) {
    history::enter_framework_call(is_synchronous);
    bool wakes;
    {
        Locked lock(mutex);
        state.is_in_call = true;
        state.is_synchronous = is_synchronous;
        state.caller = pthread_self();
        state.entered = state.last = take_reading();
        const int64_t due_ns = state.last.time_ns + period_ns();
        wakes = !state.due_ns || state.due_ns > due_ns;
        if (wakes) __atomic_store_n(&state.due_ns, due_ns, __ATOMIC_RELAXED);
    }
    if (wakes) sampler::wake();
}

void leave() {
    {
        Locked lock(mutex);
        if (!state.is_in_call) return;
        sample(lock);
        write_sleep(lock);
        state.is_in_call = false;
        // A compile is soon forgotten, and a short call between the steps changes little.
        const int64_t length_ns = state.last.time_ns - state.entered.time_ns;
        state.usual_ns = at_most(at_least(length_ns, state.usual_ns / 4 * 3),
                                 4 * state.usual_ns + kShortestPeriodNs);
    }
    history::leave_framework_call();
}

bool is_on_this_thread() {
    Locked lock(mutex);
    return state.is_in_call && !poll && state.caller == pthread_self();
}

void begin_own_work(bool is_data) {
    if (is_data) history::count_fetches(1);
    Locked lock(mutex);
    if (!state.own_work) {
        sample(lock);
        write_sleep(lock);
    }
    ++state.own_work;
}

void end_own_work(bool is_data) {
    if (is_data) history::count_fetches(-1);
    Locked lock(mutex);
    if (state.own_work == 1) sample(lock);
    if (state.own_work) --state.own_work;  // the child of a fork starts from 0
}

void poll_with(Object* function) {
    api.Py_IncRef(function);
    __atomic_store_n(&poll, function, __ATOMIC_RELEASE);
}

int64_t sample_if_due() {
    const int64_t due_ns = __atomic_load_n(&state.due_ns, __ATOMIC_RELAXED);
    if (!due_ns || due_ns > clock_ns(CLOCK_MONOTONIC)) return due_ns ? due_ns : INT64_MAX;
    if (__atomic_load_n(&poll, __ATOMIC_ACQUIRE)) call_poll();
    const double core_wait = recent_core_wait();
    Locked lock(mutex);
    state.core_wait = core_wait < kMostCoreWait ? core_wait : kMostCoreWait;
    sample(lock);
    const int64_t next_ns = state.is_in_call ? state.last.time_ns + period_ns() : 0;
    __atomic_store_n(&state.due_ns, next_ns, __ATOMIC_RELAXED);
    return next_ns ? next_ns : INT64_MAX;
}

void after_fork_in_child() {
    mutex = {};  // a thread that the child lacks may have held it
    state = {};
    poll = nullptr;
}

}  // namespace ranktape::python::framework_calls
