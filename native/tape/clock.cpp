#include "tape/clock.h"

#include <stdlib.h>
#include <string.h>

#include "base/small_file.h"

namespace ranktape {

bool clock_is_tsc = false;

namespace {

ClockReading origin;

// The kernel keeps time by the counter only when it is steady and equal on all cores.
bool tsc_is_usable() {
#if defined(__x86_64__)
    const char* wanted = getenv("RANKTAPE_CLOCK");
    if (wanted && !strcmp(wanted, "monotonic")) return false;
    char source[32];
    return read_small_file("/sys/devices/system/clocksource/clocksource0/current_clocksource",
                           source, sizeof source) &&
           !strcmp(source, "tsc\n");
#else
    return false;
#endif
}

}  // namespace

void start_clock() {
    clock_is_tsc = tsc_is_usable();
    origin = read_clock();
}

const ClockReading& clock_origin() { return origin; }

// Keeps the quickest of a few tries, since the thread may be preempted inside one.
ClockReading read_clock() {
    ClockReading best{};
    uint64_t best_spread = UINT64_MAX;
    for (int attempt = 0; attempt < 4; ++attempt) {
        const uint64_t before = ticks();
        const int64_t wall_ns = clock_ns(CLOCK_REALTIME);
        const int64_t monotonic_ns = clock_ns(CLOCK_MONOTONIC);
        const uint64_t spread = ticks() - before;
        if (spread > best_spread) continue;
        best_spread = spread;
        best = {clock_is_tsc ? before + spread / 2 : uint64_t(monotonic_ns), monotonic_ns, wall_ns};
    }
    return best;
}

double ns_per_tick(const ClockReading& now) {
    if (now.ticks <= origin.ticks) return 1;
    return double(now.monotonic_ns - origin.monotonic_ns) / double(now.ticks - origin.ticks);
}

}  // namespace ranktape
