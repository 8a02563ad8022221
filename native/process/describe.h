#pragma once

#include <stdint.h>

#include "base/text.h"

namespace ranktape {

// Writes the `process` fact: host, command, ancestry and the variables that identify a rank.
// `forked_from` is the tape of the nearest ancestor by fork that had one, or 0.
void describe_process(uint64_t forked_from, Text& fact);

}  // namespace ranktape
