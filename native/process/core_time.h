// How long threads have run, and have waited for a core.
#pragma once

namespace ranktape {

// Since the reading before. Both are 0 if none was taken.
struct CoreTime {
    float on_cpu_ns, run_queue_ns;
};

// For a step's end. It takes a reading if one is due, and writes that to the tape as two metrics.
CoreTime sample_core_time();

// All threads' wait for each unit of their CPU time, of late. Only for the sampler's thread.
double recent_core_wait();

}  // namespace ranktape
