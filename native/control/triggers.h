// What in the job opens and ends a window: cudaProfilerStart, an NVTX range, or a step's number.
// A window is open while any process is inside its own range.
#pragma once

#include <stdint.h>

#include "base/attributes.h"
#include "control/page.h"

namespace ranktape::triggers {

RANKTAPE_RARE void on_profiler_start();
RANKTAPE_RARE void on_profiler_stop();

// Only while `window::watches_nvtx`. True if this range has begun the process's own.
RANKTAPE_RARE bool on_range(const char* domain, const char* name, uint64_t hash);
RANKTAPE_RARE void on_range_end();

// The names that `on_range` has no more use for, until the trigger changes.
extern uint64_t dismissed[1024];
inline uint64_t dismissal(uint64_t hash) { return hash + control->arming; }
inline uint64_t* dismissal_slot(uint64_t hash) { return &dismissed[hash >> 54]; }
inline bool is_dismissed(uint64_t hash) {
    return __atomic_load_n(dismissal_slot(hash), __ATOMIC_RELAXED) == dismissal(hash);
}

// From the agent.
void on_step_end();
uint64_t steps_ended();
// The job's own count, as after a resume. The count never goes back, and is returned.
uint64_t reach_step(uint64_t ended);

// A source that is turned off outside windows, and must be on by the time a trigger returns.
void add_follower(void (*follow)());
void after_fork_in_child();

}  // namespace ranktape::triggers
