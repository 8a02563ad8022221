// Passes what the host's sampler measures of a process, through the control page, to its history.
#pragma once

#include "monitor/history_format.h"

namespace ranktape::history {

void add_sampled_figures(Record& record);
void forget_slot_after_fork();

}  // namespace ranktape::history
