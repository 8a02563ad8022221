// Whether this process is recording now. It follows the control page, at its next event.
#pragma once

#include "base/attributes.h"
#include "control/page.h"

namespace ranktape::window {

struct State {
    uint32_t seen_gate = 0;
    uint32_t current = 0;       // the open window's number in this process, or 0
    uint32_t latest = 0;        // changes with each window, and with the tape
    bool watches_nvtx = false;  // a range may open or end a window
    bool is_partial = false;    // some of the process's life lies outside any window
    uint32_t is_coarse = 0;     // under `monitor`, outside the steps that are recorded in full
};

extern State state;

// With `trigger`, this process has itself just asked for a window.
RANKTAPE_RARE void follow(bool trigger = false);

inline uint32_t current() {
    const uint32_t gate = __atomic_load_n(&control->gate(), __ATOMIC_ACQUIRE);
    if (__builtin_expect(gate != __atomic_load_n(&state.seen_gate, __ATOMIC_ACQUIRE), false))
        follow();
    return __atomic_load_n(&state.current, __ATOMIC_RELAXED);
}

inline uint32_t latest() { return __atomic_load_n(&state.latest, __ATOMIC_RELAXED); }
inline bool watches_nvtx() { return __atomic_load_n(&state.watches_nvtx, __ATOMIC_RELAXED); }
inline bool is_partial() { return __atomic_load_n(&state.is_partial, __ATOMIC_RELAXED); }
// Whether operators, inner modules and CUDA are wanted too.
inline bool is_detailed() { return !__atomic_load_n(&state.is_coarse, __ATOMIC_RELAXED); }
inline bool wants_detail() { return current() && is_detailed(); }
inline bool wants_nvtx() { return current() || watches_nvtx(); }

// This process records no more, whatever the page says.
void leave();

// A process that counts steps records only its own chosen ones, whatever the others are doing.
void keep_to_own_steps(bool is_among_them);
bool counts_own_steps();
// For a new tape, with the lock held: says that it begins inside a window.
void describe_to_tape();
void after_fork_in_child();

}  // namespace ranktape::window
