#include "cuda/gpu_clock.h"

#include <time.h>

#include "base/mutex.h"
#include "cuda/cupti.h"
#include "tape/clock.h"
#include "tape/recording.h"

namespace ranktape::cuda {
namespace {

constexpr int64_t kJitterNs = 1000;
constexpr int64_t kSmallestStepNs = 1000000;
constexpr long kRateSpanNs = 5000000;

struct Reading {
    uint64_t stamp;
    int64_t ns;
    int64_t spread_ns;
};

Mutex mutex;
GpuClock current;
Reading first;

// Keeps the quickest of a few tries, since the thread may be preempted inside one.
Reading read_both() {
    Reading best{0, 0, INT64_MAX};
    for (int attempt = 0; attempt < 4 && best.spread_ns > kJitterNs / 2; ++attempt) {
        uint64_t stamp = 0;
        const int64_t before = clock_ns(CLOCK_MONOTONIC);
        if (cupti.cuptiGetTimestamp(&stamp) != kSuccess) stamp = uint64_t(clock_ns(CLOCK_REALTIME));
        const int64_t spread = clock_ns(CLOCK_MONOTONIC) - before;
        if (spread < best.spread_ns) best = {stamp, before + spread / 2, spread};
    }
    return best;
}

double rate_since_first(const Reading& reading) {
    if (reading.stamp <= first.stamp) return 1;
    return double(reading.ns - first.ns) / double(reading.stamp - first.stamp);
}

}  // namespace

void GpuClock::restart(bool measure_rate) {
    const Reading before = read_both();
    Reading after = before;
    if (measure_rate) {
        const timespec span{0, kRateSpanNs};
        nanosleep(&span, nullptr);
        after = read_both();
    }
    Locked locked(mutex);
    first = before;
    const double rate = rate_since_first(after);
    current = GpuClock();
    current.rate_ = rate > 0.99 && rate < 1.01 ? 0 : rate;
    const int64_t born_ns = clock_origin().monotonic_ns;
    current.earliest_ns_ = born_ns > kSlackNs ? born_ns - kSlackNs : 0;
    current.anchor_stamp_ = after.stamp;
    current.anchor_ns_ = current.read_at_ns_ = after.ns;
}

GpuClock GpuClock::now() {
    const Reading reading = read_both();
    GpuClock clock;
    bool stepped = false;
    {
        Locked locked(mutex);
        if (reading.ns < current.read_at_ns_) return current;  // another thread read it later
        const int64_t error =
            current.anchor_ns_ + int64_t(reading.stamp - current.anchor_stamp_) - reading.ns;
        const int64_t beyond_jitter = (error < 0 ? -error : error) - reading.spread_ns - kJitterNs;
        if (current.rate_) {
            current.rate_ = rate_since_first(reading);
        } else if (beyond_jitter > kSmallestStepNs) {
            // CUPTI's clock may move as CUDA starts, which is no step of the wall clock.
            stepped = current.has_settled_;
            current.step_ns_ = error;
            current.unstepped_at_ns_ = current.read_at_ns_;
            current.stepped_at_ns_ = reading.ns;
        }
        // An anchor that moved with each reading's jitter would make neighbours overlap.
        if (current.rate_ || beyond_jitter > 0) {
            current.anchor_stamp_ = reading.stamp;
            current.anchor_ns_ = reading.ns;
        }
        current.read_at_ns_ = reading.ns;
        current.has_settled_ = true;
        clock = current;
    }
    if (stepped) {
        if (Recording log; log) log->count_problem("gpu_clock_stepped");
    }
    return clock;
}

}  // namespace ranktape::cuda
