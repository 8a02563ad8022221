// This process's tape: it opens on the first event, hands out chunks and keeps the facts.
#pragma once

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

// Seals `chunk` and puts a new one in its place. On failure `chunk` is left as it was.
bool replace_chunk(const TapeLock&, Chunk& chunk, uint32_t size);

// A fact is a name and then `key=value` fields, with NUL between them.
void write_fact(const char* fields, size_t size);
inline void write_fact(const Text& fact) { write_fact(fact.data(), fact.size()); }
RANKTAPE_RARE void write_diagnostic(const char* code, const char* detail = "");
void write_exit(int status);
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
