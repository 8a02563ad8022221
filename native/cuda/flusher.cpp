#include "cuda/flusher.h"

#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/mutex.h"
#include "cuda/buffers.h"
#include "cuda/calls.h"
#include "cuda/cupti.h"
#include "cuda/devices.h"
#include "cuda/session.h"
#include "preload/os_calls.h"
#include "process/settings.h"
#include "tape/recording.h"

namespace ranktape::cuda::flusher {

namespace {

constexpr int64_t kPatienceMs = 3000;  // for an errand during which no buffer arrives
constexpr int64_t kPollMs = 50;
constexpr int64_t kIdlePollMs = 10;

__thread bool on_flusher;
bool started, active, abandoned;
Mutex one_errand;
void (*errand)();
uint32_t errands_given, errands_done;

template <class T>
T load(const T& shared) {
    return __atomic_load_n(&shared, __ATOMIC_ACQUIRE);
}

// Waits while `word` is `seen`. The time is relative, so setting a clock cannot stretch it.
bool timed_out_on(const uint32_t& word, uint32_t seen, int64_t ms) {
    const timespec span{ms / 1000, ms % 1000 * 1000000};
    return syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, seen, &span) < 0 && errno == ETIMEDOUT;
}

void count_up(uint32_t& word) {
    __atomic_add_fetch(&word, 1, __ATOMIC_RELEASE);
    syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, 1);
}

// A kernel that hangs keeps its finished neighbours in its buffer too. When the process has gone
// quiet with buffers out, one forced flush brings them, at the cost of the stuck work's end.
class StallWatch {
  public:
    bool is_due() {
        const buffers::Counts now = buffers::counts();
        if (take_launched() || now.lent != last_.lent || now.returned != last_.returned) {
            quiet_ms_ = 0;
        }
        last_ = now;
        const int64_t limit = settings().cuda_stall_ms, before = quiet_ms_;
        quiet_ms_ += settings().cuda_flush_ms;
        return limit && now.lent > now.returned && before < limit && quiet_ms_ >= limit;
    }

  private:
    buffers::Counts last_{};
    int64_t quiet_ms_ = 0;
};

void* keep_flushing(void*) {
    on_flusher = true;
    prctl(PR_SET_NAME, "ranktape-flush");
    ranktape_hide_os_calls();
    for (StallWatch stall;;) {
        // Outside a window it has only the last buffers to collect, and looks out for the next.
        const buffers::Counts so_far = buffers::counts();
        const bool is_idle = !window::current() && so_far.lent == so_far.returned;
        const bool is_time = timed_out_on(errands_given, errands_done,
                                          is_idle ? kIdlePollMs : settings().cuda_flush_ms);
        if (load(abandoned)) return nullptr;
        if (load(errands_given) != errands_done) {
            errand();
            count_up(errands_done);
        } else if (is_time && load(active) && !is_capturing()) {
            // Not during a capture, which another thread's call into CUDA could invalidate.
            follow_window();
            if (!is_idle) flush(stall.is_due());
        }
    }
}

}  // namespace

bool start() {
    // The thread inherits this mask, so the job's signals never land on it.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_t thread;
    const bool created = pthread_create(&thread, nullptr, keep_flushing, nullptr) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (created) pthread_detach(thread);
    __atomic_store_n(&started, created, __ATOMIC_RELEASE);
    return created;
}

void set_active(bool value) { __atomic_store_n(&active, value, __ATOMIC_RELEASE); }

void abandon() { __atomic_store_n(&abandoned, true, __ATOMIC_RELEASE); }

bool is_abandoned() { return load(abandoned); }

bool run(void (*wanted)()) {
    if (!load(started) || load(abandoned) || on_flusher) return false;
    Locked locked(one_errand);
    if (load(abandoned)) return false;
    const int job_errno = errno;
    const uint32_t before = load(errands_done);
    errand = wanted;
    count_up(errands_given);
    uint64_t returned = buffers::counts().returned;
    int64_t waited_ms = 0;
    while (load(errands_done) == before && waited_ms < kPatienceMs && !load(abandoned)) {
        if (timed_out_on(errands_done, before, kPollMs)) waited_ms += kPollMs;
        if (const uint64_t now = buffers::counts().returned; now != returned) {
            returned = now;
            waited_ms = 0;
        }
    }
    const bool done = load(errands_done) != before;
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
}

void flush_now() {
    run([] { flush(false); });
}

}  // namespace ranktape::cuda::flusher
