// What in the job opens and ends a window: cudaProfilerStart, an NVTX range, or a step's number.
// A window is open while any process is inside its own range.
#pragma once

#include <stdint.h>

#include "base/attributes.h"

namespace ranktape::triggers {

RANKTAPE_RARE void on_profiler_start();
RANKTAPE_RARE void on_profiler_stop();

// Only while `window::watches_nvtx`. True if this range has begun the process's own.
RANKTAPE_RARE bool on_range(const char* domain, const char* name, uint64_t hash);
RANKTAPE_RARE void on_range_end();

// From the agent.
void on_step_end();
uint64_t steps_ended();

// A source that is turned off outside windows, and must be on by the time a trigger returns.
void add_follower(void (*follow)());
void after_fork_in_child();

}  // namespace ranktape::triggers
