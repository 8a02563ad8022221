// The thread on which the agent samples Python's stacks. It is native, so that no Python code of
// ours has to run at exit or at a fork, where Python drops exceptions.
#pragma once

namespace ranktape::python::sampler {

// These run on the thread. Whoever starts it waits for `enter`.
struct Hooks {
    void (*enter)();
    double (*sample)();  // gives the seconds from its start to the next, or 0 for never
    void (*leave)();
};

void start(const Hooks& hooks, double first_s);
// For the child of a fork: its first sample is due as late as its parent's was.
void put_off();
// Makes the thread look again at what is due.
void wake();
// Waits until the kernel no longer counts the thread. The caller must not hold the GIL. False if
// there was no thread to end.
bool stop();
void resume();
void never_resume();

}  // namespace ranktape::python::sampler
