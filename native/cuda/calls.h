// The job's calls into CUDA. They go from CUPTI's callbacks straight to the tape, not through its
// buffers, so a rank that hangs or is killed still shows what it last launched and waited for.
// While another profiler keeps the subscription there are no callbacks, and activity records serve.
#pragma once

#include "cuda/abi.h"
#include "cuda/functions.h"

namespace ranktape::cuda {

struct Function {
    const char* symbol;
    uint64_t hash;
    Role role;
};

// Returns CUPTI's answer to the subscription. Until `record_calls`, only the few calls that matter
// outside a window are followed.
Result follow_calls();
bool is_subscribed();
void record_calls(bool is_on);
void stop_following_calls();

// Null if it is not recorded.
const Function* function_of(CallbackDomain domain, uint32_t id);

// Whether any thread launched work since this was last asked.
bool take_launched();
// Whether a stream is being captured into a graph.
bool is_capturing();

}  // namespace ranktape::cuda
