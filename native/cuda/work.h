// Writes the records in one of CUPTI's buffers to the tape.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace ranktape::cuda {

void write_records(uint8_t* buffer, size_t used);

// Counts the records of what ran on a GPU, which leaves out calls and synchronisation.
uint64_t work_so_far();

}  // namespace ranktape::cuda
