// The thread that asks CUPTI for its buffers. A flush may block for ever, so the job's threads
// never flush: they hand requests to this one, and wait only so long.
#pragma once

#include "base/attributes.h"

namespace ranktape::cuda::flusher {

bool start();
// Turns the periodic flush on or off.
void set_active(bool active);
// From now on it never calls CUPTI again, as in the child of a fork.
void abandon();
bool is_abandoned();

// Runs `request` on the thread. False if it is abandoned, or did not finish in time.
bool run(void (*request)());

// For requests. A forced flush also brings the work that has not ended, which never comes again.
void flush(bool forced);
// For requests. Gives the queued work some seconds to end, and forces a flush only of what has not.
void drain();

// For the job's threads.
RANKTAPE_RARE void flush_now();
// Waits briefly for a periodic flush that is under way.
RANKTAPE_RARE void await_flush();

}  // namespace ranktape::cuda::flusher
