// TensorFlow and JAX run a step as one call, and hide its collectives. A process that waits for a
// peer there sleeps, so its CPU time is sampled while such a call is under way.
#pragma once

#include <stdint.h>

#include "python/api.h"

namespace ranktape::python::framework_calls {

// Calls do not nest. `is_synchronous` says that the job's ranks are known to wait for each other.
void enter(bool is_synchronous);
void leave();
// Whether this thread is inside the call. One that only dispatched it is not.
bool is_on_this_thread();

// Around what is the rank's own time even if it sleeps: a Python callback, or a wait for data.
void begin_own_work(bool is_data);
void end_own_work(bool is_data);

// `function` is called at each sample, to see whether work that was dispatched has finished.
void poll_with(Object* function);

// For the sampler's thread, without the GIL. Gives the time at which it is due again.
int64_t sample_if_due();

void after_fork_in_child();

}  // namespace ranktape::python::framework_calls
