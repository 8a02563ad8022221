// Which GPU each of the process's device numbers means.
#pragma once

namespace ranktape::cuda {

// Calls nothing in the driver, so it is safe during injection.
void bind_driver();

// Writes a fact for each visible GPU, once. It does nothing until CUDA has started.
void describe_devices();
// Whether this thread is doing so, in which case its calls are not the job's.
bool is_describing_devices();

}  // namespace ranktape::cuda
