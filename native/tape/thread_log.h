#pragma once

#include "tape/clock.h"
#include "tape/label.h"
#include "tape/tape.h"

namespace ranktape {

// Ranges nest within a stack, and stacks are independent. Each NVTX domain has its own.
enum RangeStack : uint32_t {
    kOperatorStack,
    kModuleStack,
    kCollectiveStack,
    kCudaStack,
    kMpiStack,
    kFirstNvtxStack
};

// What belongs to one event only, and so not to its label.
struct Values {
    Values() {}  // leaves `items` unset, which the per-event paths notice
    void add(ValueType type, uint64_t bits) { items[count++] = {type, bits}; }
    bool empty() const { return !count && !json; }
    size_t room() const {
        return count * sizeof(Slot) +
               (json ? Chunk::room_for_label(json->size()) + sizeof(Slot) : 0);
    }

    uint32_t count = 0;
    const Text* json = nullptr;
    struct {
        ValueType type;
        uint64_t bits;
    } items[3];
};

// Something that a GPU did. Its times are CLOCK_MONOTONIC's, or 0 if they are not known.
struct GpuWork {
    static constexpr size_t kMaxNumbersBytes = 256;

    Label name;
    Label numbers;  // apart from the name, which is long and is shared by many of these
    uint64_t correlation;
    uint64_t start_ns;
    uint64_t end_ns;
};

// One thread's events. A log and its chunk pass to another thread when this one ends.
class ThreadLog {
  public:
    static constexpr uint32_t kMaxDepth = 1 << 20;

    // Both return the range's depth in its stack; `pop` returns -1 if nothing was open.
    // `token` names a range that may end out of order.
    int push(uint32_t stack_id, const Label& label, const Values& values,
             const void* token = nullptr);
    int pop(uint32_t stack_id, const Values* values = nullptr, const void* token = nullptr);
    const void* innermost_token(uint32_t stack_id) const;

    // A range that any thread may end. Its id is 0 if it was not recorded.
    uint64_t start(const Label& label, const Values& values);
    void end(uint64_t id, const Values& values);
    void mark(const Label& label, const Values& values);
    void add_gpu_work(const GpuWork& work, const Values& values);
    void add_past_range(const Label& label, uint64_t start, uint64_t end, const Values& values);
    // `time_ns` is CLOCK_MONOTONIC's. A stack from outside a window `is_spare`.
    void add_stack(const Label& frames, uint32_t tid, uint64_t time_ns, bool is_spare = false);
    void add_sample(const Label& metric, double value);
    // False if it was not written.
    bool add_tensor(const Label& holder, TensorAction action, uint64_t address,
                    const Values& values);

    void name_thread(uint32_t tid, const char* name);
    // Counts an event that was dropped or repaired; the code becomes a diagnostic's.
    RANKTAPE_RARE void count_problem(const char* code, uint64_t count = 1);

  private:
    friend class ThreadLogs;
    friend class Recording;

    struct OpenRange {
        const void* token;
        uint64_t id;  // 0: not on this tape
        uint64_t start;
        uint32_t slot;  // in the current chunk, or 0
        uint32_t saved_size;
        char* saved_label;  // owned; set once the chunk that held the label is sealed
    };
    struct Stack {
        OpenRange* ranges;
        uint32_t depth, capacity;
        uint32_t unrecorded;  // pushes past the depth limit
    };
    struct KnownLabel {
        uint64_t hash;
        uint32_t sequence;  // of the chunk it is in, so a new chunk needs no clearing
        uint16_t slot;
        uint16_t follower;  // the entry that was wanted after this one, last time
    };
    static_assert(kMaxChunkBytes / sizeof(Slot) <= UINT16_MAX);
    static constexpr uint32_t kKnownLabels = 4096;

    static OpenRange unrecorded(const void* token) { return {token, 0, 0, 0, 0, nullptr}; }
    KnownLabel& find_label(uint64_t hash);
    uint32_t prepare(const Label& label, size_t room);
    RANKTAPE_RARE uint32_t prepare_slowly(const Label& label, size_t room);
    uint64_t add_unnested(Kind kind, const Label& label, const Values& values, uint64_t word = 0);
    void add_named(Kind kind, const char* name, uint64_t number);
    void finish(const Values& values, uint64_t now);
    RANKTAPE_RARE void add_end(uint64_t id, uint64_t now, const Values& values);

    bool make_room(size_t room) { return chunk_.room() >= room || next_chunk(room); }
    RANKTAPE_RARE bool next_chunk(size_t room);
    void announce_thread();
    RANKTAPE_RARE void enter_window(uint32_t window);
    void save_open_labels();
    uint32_t restate(const OpenRange& range, uint32_t depth, uint64_t duration);
    RANKTAPE_RARE void end_restated(OpenRange range, uint32_t depth, uint64_t now);
    void restate_open_ranges(size_t budget);
    static size_t room_to_restate(const OpenRange& range);
    void forget_open_ranges(bool keep_depths);

    Chunk chunk_;
    bool busy_ = false;
    bool is_spare_ = false;  // of the event that is being added
    uint32_t window_ = 0;
    uint32_t tape_generation_ = 0;
    uint64_t retry_at_ = 0;  // in ticks, after there was no chunk to be had
    uint64_t dropped_while_busy_ = 0;
    Stack* stacks_ = nullptr;
    uint32_t stack_count_ = 0;
    Text scratch_{kMaxLabelBytes};
    ThreadLog* next_ = nullptr;
    ThreadLog* next_idle_ = nullptr;
    uint16_t last_label_ = 0;
    KnownLabel known_labels_[kKnownLabels];
};

}  // namespace ranktape
