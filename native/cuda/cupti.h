// The process's libcupti, which is found when CUDA starts and is never linked.
#pragma once

#include "base/attributes.h"
#include "cuda/abi.h"

namespace ranktape::cuda {

struct Cupti {
    RANKTAPE_CUPTI_FUNCTIONS(RANKTAPE_POINTER_TO)
    RANKTAPE_NEWER_CUPTI_FUNCTIONS(RANKTAPE_POINTER_TO)
    uint32_t version;
};

extern Cupti cupti;

// Fills `cupti`, and writes the fact that CUDA started. If it cannot, the tape says why.
bool load_cupti();

// Writes a failure to the tape, for the reader to explain. `lost` says what it costs the trace.
RANKTAPE_RARE bool succeeded(Result result, const char* call, const char* lost);

}  // namespace ranktape::cuda
