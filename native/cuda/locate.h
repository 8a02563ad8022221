#pragma once

#include "base/text.h"

namespace ranktape::cuda {

// Opens the libcupti that suits this process, in the order that docs/gpu.md gives, and says which.
// Otherwise returns null, and says why.
void* open_cupti(Text& path, Text& failure);

// The newest major release of CUDA that the driver serves, or the newest known if it does not say.
int driver_major();

}  // namespace ranktape::cuda
