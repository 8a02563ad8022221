// The thread on which the agent samples Python's stacks. It is native, so that no Python code of
// ours has to run at exit or at a fork, where Python drops exceptions.
#pragma once

namespace ranktape::python::sampler {

// Waits until the kernel no longer counts the thread. The caller must not hold the GIL. False if
// there was no thread to end.
bool stop();
void resume();

}  // namespace ranktape::python::sampler
