// The bytes of a history, as in docs/development/tape-format.md. store/history.py mirrors them.
#pragma once

#include <stdint.h>

namespace ranktape::history {

constexpr uint64_t kMagic = 0x5350455453544b52;  // "RKTSTEPS"
constexpr uint16_t kVersion = 2;

// Where two overlap, the earlier one here gets the time.
enum Phase : uint32_t {
    kCheckpoint,
    kEvaluation,
    kCompile,
    kGc,
    kData,
    kBackward,
    kForward,
    kOptimizer,
    kOther,
    kPhases
};

struct Header {
    uint64_t magic;
    uint16_t version;
    uint16_t record_bytes;
    uint32_t pid;
    int32_t rank;  // -1 if it is not known
    int32_t world_size;
    uint64_t tape_id;
    uint8_t unused[136];
};

// Of a step that the GPU has finished, which is a few steps behind its host. 0 without a GPU.
struct GpuTimes {
    float step_ns, collective_ns, data_ns;
};

// In bytes, as last read at a step's end. 0 if it is not known.
struct Memory {
    float anonymous, shared, gpu_allocated, workers;
};

// The process's busiest TCP link to another host, as last sampled. 0 if it has none.
struct Link {
    uint16_t rate, delivery_rate, sent;  // half floats, in MB/s
    uint16_t sample;                     // it counts them
    uint16_t source, target;             // the last bits of the addresses
};

struct Record {
    static constexpr uint32_t kIsDetailed = 1, kRanOutOfMemory = 2, kIsOneCall = 4;

    uint64_t step;
    int64_t end_ns;     // by the wall clock
    int64_t length_ns;  // since the end of the step before
    float own_ns[kPhases];
    float in_collective_ns[kPhases];  // while a collective was under way
    GpuTimes gpu;
    float overhead_ns;
    uint32_t calls;    // of collectives
    int32_t peer_sum;  // of the distances to the peers of its sends and receives
    uint32_t flags;
    Memory memory;
    float on_cpu_ns, run_queue_ns;  // of the loop's thread
    Link link;
    uint32_t unused;
    uint32_t checksum;  // the magic's low half, plus the words above
};

static_assert(sizeof(Header) == 168 && sizeof(Record) == 168);

}  // namespace ranktape::history
