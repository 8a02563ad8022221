// The process's use of CUPTI, from injection to exit.
#pragma once

#include "base/attributes.h"

namespace ranktape::cuda {

// Brings in what CUPTI still holds. It runs at exit, and does nothing if CUDA never started.
void finish();

// Turns CUPTI on inside a window, and off outside one.
RANKTAPE_RARE void follow_window();

}  // namespace ranktape::cuda
