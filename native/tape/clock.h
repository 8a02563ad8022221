#pragma once

#include <time.h>

#include "tape/format.h"

namespace ranktape {

extern bool clock_is_tsc;

// Chooses the event clock and takes the reading that tick rates are measured from.
void start_clock();
const ClockReading& clock_origin();
ClockReading read_clock();
double ns_per_tick(const ClockReading& now);

inline int64_t clock_ns(clockid_t clock) {
    timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

inline uint64_t ticks() {
#if defined(__x86_64__)
    if (__builtin_expect(clock_is_tsc, true)) return __builtin_ia32_rdtsc();
#endif
    return uint64_t(clock_ns(CLOCK_MONOTONIC));
}

}  // namespace ranktape
