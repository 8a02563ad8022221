// The page through which a supervisor steers its job's recorders. record/control.py mirrors it.
#pragma once

#include <limits.h>
#include <stdint.h>

#include "monitor/history_format.h"

namespace ranktape {

enum class Trigger : uint32_t { none, profiler_calls, nvtx_range, steps };

struct ControlPage {
    static constexpr uint64_t kMagic = 0x31304c5254435452;  // "RTCTRL01"
    static constexpr uint32_t kChangesKept = 64;

    uint64_t magic;
    // The low half is the gate: it counts changes times two, plus one while a window is open.
    // The high half counts the processes that hold the window open.
    uint64_t state;
    int64_t changed_at_ns[kChangesKept];  // by the wall clock, at the gate's count

    // What opens a window from inside the job. `arming` changes when these do.
    uint32_t arming;
    Trigger trigger;
    uint32_t most_ranges;  // for each process; 0 for any number
    uint32_t ignores_ends;
    uint64_t first_step;
    uint64_t end_step;
    uint32_t ranges_begun;
    uint32_t most_ended;  // by one process
    char range_name[1024];
    char range_domain[256];  // "*" for any

    // The bound on all the tapes together. 0 is none.
    uint64_t most_bytes;
    uint64_t used_bytes;
    int64_t keep_ns;
    uint64_t
        space_share_ppm;  // their most, of the space that they and the job share. 0 is no bound.
    uint32_t writers;

    // Where tapes go. At 0 the variables say; later an empty `part` means nowhere.
    uint32_t destination;
    char part[PATH_MAX];
    char spool[PATH_MAX];

    // Set while the supervisor knows of no hang, so that a long wait forces no flush of CUPTI.
    uint64_t is_healthy;

    // Under `monitor`: further steps to record in full. Then the first step of the latest such
    // stretch, and by the wall clock when the first process began it and the last ended it.
    uint64_t first_detailed, end_detailed;
    uint64_t detail_step;
    int64_t detail_began_ns, detail_ended_ns;

    // See monitor/sampled.h. The slots fill from the first.
    struct Sampled {
        uint32_t pid;
        history::Link link;
        float worker_bytes;
    } sampled[64];

    // Counts steps and collectives, so that the supervisor notices a stall. It is last, to stay
    // out of the cache line that every event reads.
    uint64_t progress;
    void advance() { __atomic_add_fetch(&progress, 1, __ATOMIC_RELAXED); }

    const uint32_t& gate() const { return reinterpret_cast<const Halves&>(state).gate; }
    int64_t time_of(uint32_t gate) const { return changed_at_ns[gate / 2 % kChangesKept]; }

    enum class Change { hold, let_go, open, close, announce };
    void change(Change how);

  private:
    struct __attribute__((may_alias)) Halves {
        uint32_t gate, holders;
    };
};

// The supervisor's page, or else a private one whose window is always open.
extern ControlPage* control;
bool is_supervised();

enum class Attachment { none_given, attached, unreachable };
Attachment attach_control();

}  // namespace ranktape
