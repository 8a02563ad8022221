// Which of CUPTI's activity records are on, with care for the known faults of its releases.
#pragma once

#include "cuda/cupti.h"

namespace ranktape::cuda::activities {

// CUPTI 13.0.48 may deadlock when kernels are turned off, and crash in a flush.
inline bool is_fragile() { return cupti.version == 130000; }

// Only one thread at a time may call these two.
void turn_on(bool as_cuda_starts);
void turn_off();

// A fragile CUPTI goes on tracing kernels between windows, and these tell the wanted ones.
void note_launch(uint32_t correlation);
bool is_wanted_kernel(uint32_t correlation);

}  // namespace ranktape::cuda::activities
