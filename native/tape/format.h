// The bytes on a tape, as in docs/development/tape-format.md and runformat/tape_format.py.
#pragma once

#include <stdint.h>

namespace ranktape {

constexpr uint64_t kMagic = 0x455041544b4e4152;  // "RANKTAPE"
constexpr uint16_t kFormatVersion = 1;
constexpr uint32_t kChunkAlignment = 512;
constexpr uint32_t kMaxChunkBytes = 256 << 10;
constexpr uint32_t kSlotBits = 14;  // a range's id is its chunk's sequence number, then its slot
constexpr uint64_t kStillOpen = (uint64_t(1) << 56) - 1;

enum class ChunkRole : uint16_t { events = 1, facts = 2 };

struct ClockReading {
    uint64_t ticks;
    int64_t monotonic_ns;
    int64_t wall_ns;
};

struct ChunkHeader {
    uint64_t magic;
    uint16_t version;
    ChunkRole role;
    uint32_t size;
    uint64_t tape_id;
    uint32_t sequence;
    uint32_t previous;  // the chunk that this one continues, or 0
    ClockReading opened;
    double ns_per_tick;
    uint32_t pid;
    uint32_t replaced;    // the chunk that this one was written over, or 0
    uint64_t header_sum;  // of the words above
    uint64_t commit;      // what is visible, with its checksum
    uint64_t extent;      // a checked word: the tape's length, or in later facts chunks its `Work`
};

// What a worker that runs calls for others is doing. It changes too often to be a fact.
enum class Work : uint8_t { unknown, working, returned, raised, left };
constexpr uint32_t kWorkBits = 4;  // above them is a wall time in ms

enum class Kind : uint8_t {
    label = 1,
    time = 2,
    thread = 3,
    range = 4,
    start = 5,
    end = 6,
    mark = 7,
    value = 8,
    thread_name = 9,
    problem = 10,
    fact = 11,
    clock = 12,
    gpu = 13,
    sample = 14,
    stack = 15,
    tensor = 16,
};

// The detail of a `tensor` record.
enum class TensorAction : uint8_t { allocate, free, alive, total, refuse };

// A `value` record adds one of these to the event before it.
enum class ValueType : uint16_t {
    unsigned_payload = 1,
    signed_payload = 2,
    double_payload = 3,
    float_payload = 4,
    json_payload = 5,  // a label
    origin = 6,        // the id of the range that this record restates
    autograd = 7,      // PyTorch's thread number << 48 | sequence number
    backend_id = 8,    // PyTorch's thread number << 48 | its id for the range
    sequence = 9,
    bytes = 10,
    peer = 11,
    backend_id_before = 12,
    backend_id_after = 13,
    wall_ns = 14,
    correlation = 15,
    result = 16,
    gpu_end = 17,  // its label holds the work's kind and numbers
    graph_node = 18,
    handle = 19,  // an allocation's address, or the event that is waited for
};

struct Slot {
    uint64_t head;
    uint64_t word;
};

static_assert(sizeof(ChunkHeader) % sizeof(Slot) == 0);
static_assert(kMaxChunkBytes / sizeof(Slot) == 1 << kSlotBits);

constexpr uint32_t kLargestDetail = (1 << 12) - 1;

// `detail` is a range's depth or a value's type. An event's tick offset goes in the upper half.
constexpr uint32_t slot_head(Kind kind, uint32_t label = 0, uint32_t detail = 0) {
    return uint32_t(kind) | label << 6 | (detail < kLargestDetail ? detail : kLargestDetail) << 20;
}

constexpr uint32_t label_of(const Slot& slot) { return slot.head >> 6 & ((1 << kSlotBits) - 1); }

// A 56-bit value with a parity byte, for the words that change after the checksum is taken.
constexpr uint64_t checked_word(uint64_t value) {
    uint64_t parity = value ^ value >> 32;
    parity ^= parity >> 16;
    parity ^= parity >> 8;
    return value | (parity ^ 0xa5) << 56;
}

// The checksum weighs each 64-bit word by its place, so it can be kept as records are added.
constexpr uint64_t word_weight(uint64_t word_index) { return 2 * word_index + 1; }

constexpr uint64_t commit_word(uint32_t slots, uint32_t heap_words, bool sealed, uint64_t sum) {
    const uint64_t counts = slots | heap_words << 15 | uint64_t(sealed) << 31;
    return counts | ((sum + counts) * 0x9e3779b97f4a7c15 & 0xffffffff00000000);
}

}  // namespace ranktape
