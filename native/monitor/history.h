// Under `monitor`, sums up each step by phase, and appends that to a file which is never cut.
#pragma once

#include "monitor/history_format.h"
#include "process/core_time.h"

namespace ranktape::history {

// `label` is an agent's. An `id` of 0 was not recorded, and is passed over.
void begin_range(const char* label, uint64_t id);
void end_range(uint64_t id);
void begin_module(const char* label);
void end_module();

void count_call(const char* label, int64_t peer);
// For a call, and for its backend's work. The second takes what the first returned.
uint32_t begin_collective();
void end_collective(uint32_t token);

// In a call of TensorFlow's or JAX's, only a compile and the graph's own fetches are phases.
void enter_framework_call(bool is_synchronous);
void leave_framework_call();
void count_fetches(int32_t change);
// So much of that call was a sleep, in a job whose ranks wait for each other.
void add_wait(double ns);

// Without an update since the last step, a new count of steps is a resume and no step.
void note_update();
void end_step(uint64_t step, CoreTime core_time);

void set_rank(int32_t rank, int32_t world_size);
void set_gpu_times(const GpuTimes& times);
void set_memory(const Memory& memory);
void note_out_of_memory();
// The agent's hooks and its sampler add to this, with the GIL held.
extern double overhead_s;

// Lets go of the file, whose lock says that the process still writes to it.
void close();
void after_fork_in_child();

}  // namespace ranktape::history
