// CUPTI's correlation ids have 32 bits, which a long job uses up, and they start again when another
// profiler finalises CUPTI. On the tape they only count up.
#pragma once

#include <stdint.h>

#include "base/attributes.h"

namespace ranktape::cuda {

namespace correlation {

// `recent` is seldom written, so that threads do not fight over its cache line.
constexpr int64_t kMostLag = 1 << 20;
constexpr uint64_t kUnknownShift = UINT64_MAX;

inline uint64_t recent;
inline uint64_t shift;

RANKTAPE_RARE inline uint64_t choose_shift(uint32_t id) {
    const uint64_t next = __atomic_load_n(&recent, __ATOMIC_RELAXED) + 2 * kMostLag;
    uint64_t chosen = kUnknownShift;
    const uint64_t wanted = uint32_t(next - id);
    const bool is_first = __atomic_compare_exchange_n(&shift, &chosen, wanted, false,
                                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return is_first ? wanted : chosen;
}

}  // namespace correlation

// Puts the ids that follow above all that have been seen, whatever CUPTI's own are.
inline void restart_correlation() {
    __atomic_store_n(&correlation::shift, correlation::kUnknownShift, __ATOMIC_RELAXED);
}

// The full id that is nearest to the recent ones. 0 stands for none.
inline uint64_t widen_correlation(uint32_t id) {
    using namespace correlation;
    if (!id) return 0;
    uint64_t added = __atomic_load_n(&shift, __ATOMIC_RELAXED);
    if (__builtin_expect(added == kUnknownShift, false)) added = choose_shift(id);
    id += uint32_t(added);
    const uint64_t seen = __atomic_load_n(&recent, __ATOMIC_RELAXED);
    int64_t full = int64_t(seen) + int32_t(id - uint32_t(seen));
    if (full < 0) full = id;
    if (full > int64_t(seen) + kMostLag) {
        __atomic_store_n(&recent, uint64_t(full), __ATOMIC_RELAXED);
    }
    return uint64_t(full);
}

}  // namespace ranktape::cuda
