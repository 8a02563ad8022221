// The process's use of CUPTI, from injection to exit.
#pragma once

namespace ranktape::cuda {

// Brings in what CUPTI still holds. It runs at exit, and does nothing if CUDA never started.
void finish();

}  // namespace ranktape::cuda
