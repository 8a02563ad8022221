#pragma once

#include <stdint.h>

#include "base/attributes.h"

namespace ranktape::torch {

// The next of the ids that PyTorch gives to annotations, with the calling thread's number above
// it; 0 if operators are not bound. A backend's range gets its id when the collective is
// enqueued, so two of these bracket the ranges that belong to one call.
uint64_t next_backend_id();

// Turns the operators' callbacks on inside a window, and off outside one.
RANKTAPE_RARE void follow_window();

}  // namespace ranktape::torch
