#include "cuda/flusher.h"

#include <errno.h>
#include <sys/prctl.h>

#include "base/mutex.h"
#include "base/threads.h"
#include "cuda/activities.h"
#include "cuda/buffers.h"
#include "cuda/calls.h"
#include "cuda/cupti.h"
#include "cuda/devices.h"
#include "cuda/session.h"
#include "cuda/work.h"
#include "preload/os_calls.h"
#include "process/settings.h"
#include "tape/recording.h"

namespace ranktape::cuda::flusher {

namespace {

constexpr int64_t kMs = 1000000;
constexpr int64_t kTimeoutMs = 3000;  // for a request during which CUPTI gives no sign of life
constexpr int64_t kLongestDrainNs = 5000000000;
constexpr long kDrainPollNs = 2000000;
constexpr int64_t kLongestAwaitMs = 500;
constexpr int64_t kFragileFlushMs = 1000;
constexpr int64_t kPollMs = 50;
constexpr int64_t kIdlePollMs = 10;

__thread bool on_flusher;
bool started, active, abandoned;
Mutex one_request;
void (*request)();
uint32_t requests_given, requests_done;
uint32_t flushes_done;
uint32_t rounds;  // odd while the periodic work is under way
uint32_t forks;   // under way

template <class T>
T load(const T& shared) {
    return __atomic_load_n(&shared, __ATOMIC_SEQ_CST);
}

bool has_buffers_out() {
    const buffers::Counts so_far = buffers::counts();
    return so_far.lent > so_far.returned;
}

uint64_t signs_of_life() { return buffers::counts().returned + load(flushes_done); }

// The periodic flush. A kernel that hangs keeps its finished neighbours in its buffer too, so after
// a stall one flush is forced. That costs the unfinished work its times, which is why the
// supervisor puts it off while the wait is for a rank that is rightly busy.
class Schedule {
  public:
    void flush_if_due() {
        // Buffers are no sign of progress: PyTorch's watchdog fills them with polls during a hang.
        const uint64_t work = work_so_far();
        if (take_launched() || work != work_) *this = Schedule();
        work_ = work;
        quiet_ms_ += settings().cuda_flush_ms;
        // With no buffer out there is nothing to flush, and cuInit may not even have returned.
        if (!has_buffers_out()) return;
        describe_devices();
        if (!activities::is_fragile() || (quiet_ms_ >= kFragileFlushMs && !has_flushed_)) {
            has_flushed_ = true;
            flush(false);
        }
        const int64_t limit = settings().cuda_stall_ms;
        if (limit && quiet_ms_ >= limit && !has_forced_ && !load(control->is_healthy) &&
            has_buffers_out()) {
            has_forced_ = true;
            note_stall();
            flush(true);
            work_ = work_so_far();
        }
    }

  private:
    // The reader needs the time, to find the ends of the work that was only slow.
    static void note_stall() {
        Text fact(16);
        fact.add("gpu_stall");
        TapeLock lock;
        tape::write_passing_fact(fact);
    }

    uint64_t work_ = 0;
    int64_t quiet_ms_ = 0;
    bool has_flushed_ = false, has_forced_ = false;
};

void* keep_flushing(void*) {
    on_flusher = true;
    prctl(PR_SET_NAME, "ranktape-flush");
    ranktape_hide_os_calls();
    for (Schedule schedule;;) {
        // Outside a window it has only the last buffers to collect, and looks out for the next.
        const bool is_idle = !window::current() && !has_buffers_out();
        const bool is_time = timed_out_on(requests_given, requests_done,
                                          kMs * (is_idle ? kIdlePollMs : settings().cuda_flush_ms));
        if (load(abandoned)) return nullptr;
        if (load(requests_given) != requests_done) {
            request();
            count_up(requests_done);
        } else if (is_time && load(active)) {
            // A call into CUDA could invalidate a capture, or leave a lock held in a fork's child.
            // Those who begin one announce it first, and then wait for this round to end.
            __atomic_add_fetch(&rounds, 1, __ATOMIC_SEQ_CST);
            if (!is_capturing() && !load(forks)) {
                follow_window();
                if (!is_idle) schedule.flush_if_due();
            }
            count_up(rounds);
        }
    }
}

void before_fork() {
    __atomic_add_fetch(&forks, 1, __ATOMIC_SEQ_CST);
    await_flush();
}

void after_fork_in_parent() { __atomic_sub_fetch(&forks, 1, __ATOMIC_SEQ_CST); }

}  // namespace

bool start() {
    // CUDA does not survive a fork, and the child has no flusher.
    pthread_atfork(before_fork, after_fork_in_parent, abandon);
    const bool created = start_thread(keep_flushing);
    __atomic_store_n(&started, created, __ATOMIC_RELEASE);
    return created;
}

void set_active(bool value) { __atomic_store_n(&active, value, __ATOMIC_RELEASE); }

void abandon() { __atomic_store_n(&abandoned, true, __ATOMIC_RELEASE); }

bool is_abandoned() { return load(abandoned); }

bool run(void (*wanted)()) {
    if (!load(started) || load(abandoned) || on_flusher) return false;
    Locked locked(one_request);
    if (load(abandoned)) return false;
    const int job_errno = errno;
    const uint32_t before = load(requests_done);
    request = wanted;
    count_up(requests_given);
    uint64_t seen = signs_of_life();
    int64_t waited_ms = 0;
    while (load(requests_done) == before && waited_ms < kTimeoutMs && !load(abandoned)) {
        if (timed_out_on(requests_done, before, kMs * kPollMs)) waited_ms += kPollMs;
        if (const uint64_t now = signs_of_life(); now != seen) {
            seen = now;
            waited_ms = 0;
        }
    }
    const bool done = load(requests_done) != before;
    if (!done && !load(abandoned)) {
        abandon();
        tape::write_diagnostic("cupti_flush_stuck");
    }
    errno = job_errno;
    return done;
}

void flush(bool forced) {
    describe_devices();
    static bool has_failed;
    const Result result = cupti.cuptiActivityFlushAll(forced ? kForcedFlush : 0);
    if (!has_failed) has_failed = !succeeded(result, "cuptiActivityFlushAll", "the last GPU work");
    __atomic_add_fetch(&flushes_done, 1, __ATOMIC_RELAXED);
}

void drain() {
    const int64_t deadline_ns = clock_ns(CLOCK_MONOTONIC) + kLongestDrainNs;
    // The pauses double, so that a long queue takes few flushes.
    for (long pause_ns = kDrainPollNs; has_buffers_out() && !is_capturing();) {
        flush(false);
        if (!has_buffers_out() || clock_ns(CLOCK_MONOTONIC) > deadline_ns) break;
        const timespec pause{0, pause_ns};
        nanosleep(&pause, nullptr);
        if (pause_ns < kMs * kPollMs) pause_ns *= 2;
    }
    flush(true);
}

void await_flush() {
    static uint32_t stuck_round;  // not waited for twice
    const uint32_t round = load(rounds);
    if (round % 2 == 0 || round == load(stuck_round) || on_flusher || load(abandoned)) return;
    const int job_errno = errno;
    while (load(rounds) == round) {
        if (!timed_out_on(rounds, round, kMs * kLongestAwaitMs)) continue;
        __atomic_store_n(&stuck_round, round, __ATOMIC_RELAXED);
        break;
    }
    errno = job_errno;
}

void flush_now() {
    run([] { flush(false); });
}

}  // namespace ranktape::cuda::flusher
