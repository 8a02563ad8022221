// Passes each process's busiest link from the host's sampler, through the control page, to its
// history.
#pragma once

#include "monitor/history_format.h"

namespace ranktape::history {

Link own_link();
void forget_link_after_fork();

}  // namespace ranktape::history
