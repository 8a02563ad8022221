#pragma once

#include <signal.h>

namespace ranktape {

// The one lock of the recorder, taken for a new chunk or thread and never for an event.
//
// While it is held the thread takes no signal and no cancellation, so no handler can fork or
// record on top of it. The job's errno is put back afterwards.
class TapeLock {
  public:
    TapeLock() { acquire(); }
    ~TapeLock() { release(); }
    TapeLock(const TapeLock&) = delete;
    TapeLock& operator=(const TapeLock&) = delete;

    // Apart, for the handlers around fork.
    static void acquire();
    static void release();
};

}  // namespace ranktape
