#pragma once

#include <stdint.h>

namespace ranktape::torch {

// The next of the ids that PyTorch gives to annotations, with the calling thread's number above
// it; 0 if operators are not bound. A backend's range gets its id when the collective is
// enqueued, so two of these bracket the ranges that belong to one call.
uint64_t next_backend_id();

}  // namespace ranktape::torch
