// Keeps every live tensor with its holder, and writes each change to the tape.
#pragma once

#include <stddef.h>
#include <stdint.h>

namespace ranktape::tensors {

constexpr int kHost = -1;  // in the place of a GPU's number
constexpr int kMaxGpus = 128;

void note_allocation(int device, uint64_t address, uint64_t bytes);
// An address that is not known is ignored.
void note_free(uint64_t address);
void note_refusal(int device, uint64_t bytes);

// `label` is the agent's, for the module that this thread calls.
void enter_module(const char* label);
void leave_module();

}  // namespace ranktape::tensors
