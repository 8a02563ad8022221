// The thread that asks CUPTI for its buffers. A flush may block for ever, so the job's threads
// never flush: they hand errands to this one, and wait only so long.
#pragma once

#include "base/attributes.h"

namespace ranktape::cuda::flusher {

bool start();
// Turns the periodic flush on or off.
void set_active(bool active);
// From now on it never calls CUPTI again. Safe in the child of a fork.
void abandon();
bool is_abandoned();

// Runs `errand` on the thread. False if it is abandoned, or did not finish in time.
bool run(void (*errand)());

// For errands. A forced flush also brings the work that has not ended, which never comes again.
void flush(bool forced);
// For the job's threads.
RANKTAPE_RARE void flush_now();

}  // namespace ranktape::cuda::flusher
