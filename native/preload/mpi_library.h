// The job's MPI library, and what ranktape keeps of its communicators and requests. Handles are
// pointers in Open MPI and ints in MPICH and its relatives; both are held as words.
#pragma once

#include "preload/words.h"

namespace ranktape::mpi {

// The real function. `caller` is an address in the calling library, whose own dependencies are
// searched when MPI was loaded privately, as Python loads it.
void* find(const char* name, const void* caller);

// False unless the library is of a known family and MPI is to be recorded.
bool is_recorded(const void* caller);

Word handle_at(Word array, Word index);
bool is_in_place(Word buffer);
bool is_any_source(int peer);
uint64_t size_in_bytes(Word count, Word type);

struct Communicator {
    Communicator* next;
    Word handle;
    uint64_t members_hash;
    char name[40];  // the same in all its members
    int size, own_rank;
    int* members;      // their ranks in the world; for an intercommunicator, the other side's
    uint64_t* counts;  // collectives; receives from anyone; then each peer's sends and receives
};

// Null if it is not a valid one. A new communicator must be shown here at once, so that those
// with the same members are numbered alike everywhere.
Communicator* communicator(Word handle);
void forget_communicator(Word handle);

// Several requests may share a handle: Open MPI has one for all that completed at once.
void add_request(Word handle, uint64_t range_id);
uint64_t take_request(Word handle);

}  // namespace ranktape::mpi
