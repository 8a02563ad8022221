// CUPTI's correlation ids have 32 bits, which a long job uses up. The tape counts on past that.
#pragma once

#include <stdint.h>

namespace ranktape::cuda {

inline uint64_t recent_correlation;

// The full id that is nearest to the recent ones. 0 stands for none.
inline uint64_t widen_correlation(uint32_t id) {
    const uint64_t recent = __atomic_load_n(&recent_correlation, __ATOMIC_RELAXED);
    const int64_t ahead = int32_t(id - uint32_t(recent));
    int64_t full = int64_t(recent) + ahead;
    if (!id || full < 0) full = id;
    // Seldom written, so that threads do not fight over its cache line.
    if (full > int64_t(recent) + (1 << 20)) {
        __atomic_store_n(&recent_correlation, uint64_t(full), __ATOMIC_RELAXED);
    }
    return uint64_t(full);
}

}  // namespace ranktape::cuda
