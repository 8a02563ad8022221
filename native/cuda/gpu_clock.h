// Turns CUPTI's timestamps into CLOCK_MONOTONIC. They are the wall clock's, which may be set; on
// WSL the raw monotonic clock's; and a counter's ticks once torch.profiler has run.
#pragma once

#include <stdint.h>

namespace ranktape::cuda {

class GpuClock {
  public:
    // Forgets the earlier clock. `measure_rate` takes a few milliseconds.
    static void restart(bool measure_rate);
    // Reads both clocks, for the buffer that has just arrived.
    static GpuClock now();

    // 0, which stands for no time, stays 0. A time outside the process's life becomes 0, since it
    // is on another clock: CUPTI gives a few such after a profiler has changed its clock.
    uint64_t to_ns(uint64_t stamp) const {
        if (!stamp) return 0;
        const auto since = int64_t(stamp - anchor_stamp_);
        const int64_t time = anchor_ns_ + (rate_ ? int64_t(double(since) * rate_) : since);
        // Work from before the clock was set may arrive after it.
        const int64_t if_earlier = time + step_ns_;
        const bool is_earlier = if_earlier <= stepped_at_ns_ &&
                                (step_ns_ > 0 ? time < unstepped_at_ns_ : time > read_at_ns_);
        const int64_t chosen = is_earlier ? if_earlier : time;
        const bool is_possible = chosen > earliest_ns_ && chosen < read_at_ns_ + kSlackNs;
        return is_possible ? uint64_t(chosen) : 0;
    }

  private:
    static constexpr int64_t kSlackNs = 1000000000;  // a GPU's clock may be somewhat off

    int64_t earliest_ns_ = 0;
    bool has_settled_ = false;
    uint64_t anchor_stamp_ = 0;
    int64_t anchor_ns_ = 0;
    double rate_ = 0;  // 0: the stamps are nanoseconds
    int64_t read_at_ns_ = 0;
    int64_t step_ns_ = 0;          // how far the clock last jumped
    int64_t unstepped_at_ns_ = 0;  // the readings on either side of that jump
    int64_t stepped_at_ns_ = 0;
};

}  // namespace ranktape::cuda
