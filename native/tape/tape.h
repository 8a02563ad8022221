// This process's tape: it opens on the first event, hands out chunks and keeps the facts.
#pragma once

#include <pthread.h>

#include "base/attributes.h"
#include "base/text.h"
#include "tape/chunk.h"
#include "tape/lock.h"

namespace ranktape::tape {

constexpr size_t kMaxFactBytes = 192 << 10;

extern bool stopped_flag;
extern uint64_t next_clock_ticks;

// True once the tape could not grow. Recording then stays off, and the job goes on.
inline bool stopped() { return __atomic_load_n(&stopped_flag, __ATOMIC_RELAXED); }

// Changes when the process turns to another tape.
uint32_t generation();

// False if there is nowhere to write.
bool ensure_open(const TapeLock&);
// With the lock held. The next event begins a new tape.
void close();

bool is_open();
// With the lock held. 0 while there is no tape.
uint64_t id();

// A Python says when it began, or was forked, since its tape opens later.
void note_process_start();
int64_t started_ns();
// The earliest time that belongs on the open tape. These times are CLOCK_MONOTONIC's.
int64_t earliest_ns();

extern pthread_t sampler_thread;  // or 0
inline bool is_on_sampler_thread() {
    return __atomic_load_n(&sampler_thread, __ATOMIC_RELAXED) == pthread_self();
}

// A tool's tape says that it holds only stacks, until the process records anything else.
void open_for_stacks(bool is_tool);
void note_more_than_stacks();

// Seals `chunk` and puts a new one in its place, of `size` bytes, or else an old one of at least
// `least`. On failure `chunk` is left as it was. One that `is_spare`, for stacks outside a window,
// never takes the place of events.
bool replace_chunk(const TapeLock&, Chunk& chunk, uint32_t size, uint32_t least, bool is_spare);

// A fact is a name and then `key=value` fields, with NUL between them. Each later tape of the
// process gets it too.
void write_fact(const char* fields, size_t size);
inline void write_fact(const Text& fact) { write_fact(fact.data(), fact.size()); }
// With the lock held: for this tape alone, and only if it has been begun.
void write_passing_fact(const Text& fact);
RANKTAPE_RARE void write_diagnostic(const char* code, const char* detail = "");
void write_exit(int status);
// For this tape and later ones. It begins none.
void set_work(Work work);
RANKTAPE_RARE void write_clock();

// Keeps a reading of the kernel's clocks close to every event, for turning ticks into time.
inline void pair_clocks_if_due(uint64_t now) {
    if (__builtin_expect(now >= __atomic_load_n(&next_clock_ticks, __ATOMIC_RELAXED), false)) {
        write_clock();
    }
}

// In the child of a fork, with the lock held: lets go of the parent's tape.
void forget_after_fork();

}  // namespace ranktape::tape
