// How long the thread that ends the steps has run, and has waited for a core.
#pragma once

namespace ranktape {

// Since the reading before. Both are 0 if none was taken.
struct CoreTime {
    float on_cpu_ns, run_queue_ns;
};

// For a step's end. It takes a reading if one is due, and writes that to the tape as two metrics.
CoreTime sample_core_time();

}  // namespace ranktape
