// The job's calls into CUDA. They go from CUPTI's callbacks straight to the tape, not through its
// buffers, so a rank that hangs or is killed still shows what it last launched and waited for.
#pragma once

#include "cuda/abi.h"

namespace ranktape::cuda {

// Returns CUPTI's answer to the subscription. Until `record_calls`, only the few calls that matter
// outside a window are followed.
Result follow_calls();
void record_calls(bool is_on);
void stop_following_calls();

// Whether any thread launched work since this was last asked.
bool take_launched();
// Whether a stream is being captured into a graph.
bool is_capturing();

}  // namespace ranktape::cuda
