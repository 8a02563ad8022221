// What libranktape-mpi.so asks of the recorder.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/attributes.h"

struct MpiCall {
    const char* function;    // null for the second half of MPI_Sendrecv
    const char* family;      // as nsys sorts them: "collectives", "p2p", "start-wait" or "other"
    const char* collective;  // null if it moves no data
    const char* group;
    uint64_t sequence;
    uint64_t bytes;
    int64_t peer;  // negative for none
    bool returns_at_once;
};

// False if MPI is not to be recorded.
RANKTAPE_EXPORT bool ranktape_start_mpi();
// For a call that returns at once, gives the id of the range that `ranktape_end_range` ends when
// its request completes.
RANKTAPE_EXPORT uint64_t ranktape_enter_mpi(const MpiCall* call);
RANKTAPE_EXPORT void ranktape_leave_mpi(const MpiCall* call);
RANKTAPE_EXPORT void ranktape_end_range(uint64_t id);
RANKTAPE_EXPORT void ranktape_fact(const char* fields, size_t size);
