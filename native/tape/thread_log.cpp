#include "tape/thread_log.h"

#include <errno.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/hash.h"
#include "base/memory.h"
#include "process/secrets.h"

namespace ranktape {
namespace {

constexpr uint32_t kFirstChunkBytes = 1 << 10;
constexpr uint64_t kRetryTicks = 10000000;  // a few milliseconds
constexpr size_t kThreadNameBytes = 16;
constexpr size_t kRoomForThread = Chunk::room_for_label(kThreadNameBytes) + Chunk::kRoomForEvent;

uint64_t elapsed(uint64_t start, uint64_t now) {
    if (now < start) return 0;
    return now - start < kStillOpen ? now - start : kStillOpen - 1;
}

}  // namespace

inline ThreadLog::KnownLabel& ThreadLog::find_label(uint64_t hash) {
    for (uint32_t probe = 0;; ++probe) {
        KnownLabel& known = known_labels_[(hash + probe) % kKnownLabels];
        if (known.hash == hash || known.sequence != chunk_.sequence() || probe == 3) return known;
    }
}

// Returns the label's slot, with room left for one event and `room` bytes more, or 0.
inline uint32_t ThreadLog::prepare(const Label& label, size_t room) {
    if (__builtin_expect(tape::stopped(), false)) return 0;
    room += Chunk::kRoomForEvent;
    const KnownLabel& known = find_label(label.hash);
    // Training repeats its labels in order, and its tensors push this table out of the cache.
    __builtin_prefetch(&known_labels_[known.follower]);
    known_labels_[last_label_].follower = uint16_t(&known - known_labels_);
    last_label_ = uint16_t(&known - known_labels_);
    const bool ready =
        known.hash == label.hash && known.sequence == chunk_.sequence() && chunk_.room() >= room;
    return __builtin_expect(ready, true) ? known.slot : prepare_slowly(label, room);
}

uint32_t ThreadLog::prepare_slowly(const Label& label, size_t room) {
    scratch_.clear();
    label.describe(label.source, scratch_);
    mask_urls(scratch_);
    if (!make_room(Chunk::room_for_label(scratch_.size()) + room)) return 0;
    const uint32_t slot = chunk_.add_label(scratch_.data(), scratch_.size());
    find_label(label.hash) = {label.hash, chunk_.sequence(), uint16_t(slot), 0};
    return slot;
}

inline void ThreadLog::finish(const Values& values, uint64_t now) {
    for (uint32_t i = 0; i < values.count; ++i) {
        chunk_.add_value(values.items[i].type, values.items[i].bits);
    }
    if (const Text* json = values.json) {
        chunk_.add_value(ValueType::json_payload, chunk_.add_label(json->data(), json->size()));
    }
    chunk_.commit();
    tape::pair_clocks_if_due(now);
}

int ThreadLog::push(uint32_t stack_id, const Label& label, const Values& values,
                    const void* token) {
    if (!grow(stacks_, stack_count_, stack_id + 1)) return -1;
    Stack& stack = stacks_[stack_id];
    const uint32_t depth = stack.depth;
    if (depth == kMaxDepth || stack.unrecorded || !grow(stack.ranges, stack.capacity, depth + 1)) {
        count_problem("nesting_too_deep");
        return int(depth + stack.unrecorded++);
    }
    const uint32_t label_slot = prepare(label, values.room());
    const uint64_t now = ticks();
    OpenRange& range = stack.ranges[stack.depth++];
    if (__builtin_expect(label_slot != 0, true)) {
        const uint32_t slot =
            chunk_.add_range(slot_head(Kind::range, label_slot, depth), now, kStillOpen);
        range = {token, chunk_.range_id(slot), now, slot, 0, nullptr};
        finish(values, now);
    } else {
        range = unrecorded(token);
    }
    return int(depth);
}

int ThreadLog::pop(uint32_t stack_id, const Values* values, const void* token) {
    const uint64_t now = ticks();
    if (stack_id >= stack_count_) return -1;
    Stack& stack = stacks_[stack_id];
    if (stack.unrecorded) return int(stack.depth + --stack.unrecorded);
    uint32_t above = stack.depth;
    while (above && stack.ranges[above - 1].token != token) --above;
    if (!above) return -1;

    const uint32_t depth = above - 1;
    const OpenRange& range = stack.ranges[depth];
    if (values && !values->empty()) {
        add_end(range.id, now, *values);
    } else if (__builtin_expect(range.slot != 0, true)) {
        chunk_.set_duration(range.slot, elapsed(range.start, now));
    } else if (range.saved_label) {
        end_restated(range, depth, now);
    }
    if (range.saved_label) release(range.saved_label);
    for (; above < stack.depth; ++above) stack.ranges[above - 1] = stack.ranges[above];
    --stack.depth;
    tape::pair_clocks_if_due(now);
    return int(depth);
}

const void* ThreadLog::innermost_token(uint32_t stack_id) const {
    if (stack_id >= stack_count_ || !stacks_[stack_id].depth) return nullptr;
    return stacks_[stack_id].ranges[stacks_[stack_id].depth - 1].token;
}

uint64_t ThreadLog::start(const Label& label, const Values& values) {
    return add_unnested(Kind::start, label, values);
}

void ThreadLog::end(uint64_t id, const Values& values) { add_end(id, ticks(), values); }

void ThreadLog::mark(const Label& label, const Values& values) {
    add_unnested(Kind::mark, label, values);
}

void ThreadLog::add_gpu_work(const GpuWork& work, const Values& values) {
    // The first call leaves room for the second, so both labels are in one chunk.
    const size_t room = values.room();
    const uint32_t name =
        prepare(work.name, room + Chunk::room_for_label(GpuWork::kMaxNumbersBytes));
    const uint32_t numbers = name ? prepare(work.numbers, room) : 0;
    if (!numbers) return;
    chunk_.add_gpu_work(name, work.correlation, work.start_ns);
    chunk_.add_value(ValueType::gpu_end, work.end_ns, numbers);
    finish(values, 0);
}

void ThreadLog::add_past_range(const Label& label, uint64_t start, uint64_t end,
                               const Values& values) {
    const uint32_t label_slot = prepare(label, values.room());
    if (!label_slot) return;
    chunk_.add_range(slot_head(Kind::range, label_slot), start, elapsed(start, end));
    finish(values, end);
}

void ThreadLog::add_stack(const Label& frames, uint32_t tid, uint64_t time_ns, bool is_spare) {
    is_spare_ = is_spare;
    const uint32_t label_slot = prepare(frames, 0);
    is_spare_ = false;
    if (!label_slot) return;
    chunk_.add_stack(label_slot, tid, time_ns);
    chunk_.commit();
}

// What was open when the last window closed stays open on the tape.
void ThreadLog::enter_window(uint32_t window) {
    if (window_) forget_open_ranges(false);
    window_ = window;
    if (tape_generation_ == tape::generation()) return;
    tape_generation_ = tape::generation();
    retry_at_ = 0;
    chunk_.unmap();
}

void ThreadLog::add_sample(const Label& metric, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    add_unnested(Kind::sample, metric, Values(), bits);
}

bool ThreadLog::add_tensor(const Label& holder, TensorAction action, uint64_t address,
                           const Values& values) {
    const uint32_t label_slot = prepare(holder, values.room());
    if (!label_slot) return false;
    const uint64_t now = ticks();
    chunk_.add_event(slot_head(Kind::tensor, label_slot, uint32_t(action)), now, address);
    finish(values, now);
    return true;
}

void ThreadLog::name_thread(uint32_t tid, const char* name) {
    add_named(Kind::thread_name, name, tid);
}

void ThreadLog::count_problem(const char* code, uint64_t count) {
    add_named(Kind::problem, code, count);
}

uint64_t ThreadLog::add_unnested(Kind kind, const Label& label, const Values& values,
                                 uint64_t word) {
    const uint32_t label_slot = prepare(label, values.room());
    if (!label_slot) return 0;
    const uint64_t now = ticks();
    const uint32_t slot = chunk_.add_event(slot_head(kind, label_slot), now, word);
    finish(values, now);
    return chunk_.range_id(slot);
}

void ThreadLog::add_named(Kind kind, const char* name, uint64_t number) {
    const auto describe = [name](Text& text) { add_kind_and_name(text, "", name); };
    add_unnested(kind, make_label(hash_string(name), describe), Values(), number);
}

void ThreadLog::add_end(uint64_t id, uint64_t now, const Values& values) {
    if (!id || !make_room(Chunk::kRoomForEvent + values.room())) return;
    chunk_.add_event(slot_head(Kind::end), now, id);
    finish(values, now);
}

// Chunks grow fourfold, so a thread's space stays in proportion to its events.
bool ThreadLog::next_chunk(size_t room) {
    if (tape::stopped() || ticks() < retry_at_) return false;
    uint32_t size = chunk_.mapped() ? 4 * chunk_.size() : kFirstChunkBytes;
    while (size < 2 * Chunk::size_for(kRoomForThread + room)) size *= 4;
    if (size > kMaxChunkBytes) size = kMaxChunkBytes;
    const int job_errno = errno;
    save_open_labels();
    bool replaced;
    {
        TapeLock lock;
        const uint32_t least = 2 * Chunk::size_for(kRoomForThread + room);
        replaced = tape_generation_ == tape::generation() &&
                   tape::replace_chunk(lock, chunk_, size, least < size ? least : size, is_spare_);
    }
    retry_at_ = replaced ? 0 : ticks() + kRetryTicks;
    if (replaced) {
        chunk_.prefault();
        announce_thread();
        restate_open_ranges(chunk_.size() / 4);
        chunk_.commit();
    }
    errno = job_errno;
    return replaced;
}

// Says whose the following events are. The next chunk does so if this one has no room.
void ThreadLog::announce_thread() {
    if (chunk_.room() < kRoomForThread) {
        if (chunk_.mapped()) next_chunk(0);
        return;
    }
    char name[kThreadNameBytes + 1] = "";
    prctl(PR_GET_NAME, name);
    const auto describe = [&name](Text& text) { add_kind_and_name(text, "", name); };
    const uint64_t hash = hash_string(name);
    KnownLabel& known = find_label(hash);
    if (known.hash != hash || known.sequence != chunk_.sequence()) {
        Text text(kThreadNameBytes);
        describe(text);
        known = {hash, chunk_.sequence(), uint16_t(chunk_.add_label(text.data(), text.size())), 0};
    }
    chunk_.add_event(slot_head(Kind::thread, known.slot), ticks(), uint64_t(syscall(SYS_gettid)));
}

void ThreadLog::save_open_labels() {
    for (Stack* stack = stacks_; stack < stacks_ + stack_count_; ++stack) {
        for (OpenRange* range = stack->ranges; range < stack->ranges + stack->depth; ++range) {
            if (!range->slot || range->saved_label) continue;
            range->saved_size = uint32_t(chunk_.label_size(range->slot));
            range->saved_label = copy_of(chunk_.label_text(range->slot), range->saved_size);
        }
    }
}

size_t ThreadLog::room_to_restate(const OpenRange& range) {
    return Chunk::room_for_label(range.saved_size) + Chunk::kRoomForEvent + sizeof(Slot);
}

// A sealed chunk never changes, so a range that outlives its chunk is written again in full.
uint32_t ThreadLog::restate(const OpenRange& range, uint32_t depth, uint64_t duration) {
    const uint32_t label = chunk_.add_label(range.saved_label, range.saved_size);
    const uint32_t slot =
        chunk_.add_range(slot_head(Kind::range, label, depth), range.start, duration);
    chunk_.add_value(ValueType::origin, range.id);
    return slot;
}

void ThreadLog::end_restated(OpenRange range, uint32_t depth, uint64_t now) {
    if (!make_room(room_to_restate(range))) return;
    restate(range, depth, elapsed(range.start, now));
    chunk_.commit();
}

// Ranges beyond the budget are restated only when they end: a job that never pops would
// otherwise fill every chunk with them.
void ThreadLog::restate_open_ranges(size_t budget) {
    for (Stack* stack = stacks_; stack < stacks_ + stack_count_; ++stack) {
        for (uint32_t depth = 0; depth < stack->depth; ++depth) {
            OpenRange& range = stack->ranges[depth];
            range.slot = 0;
            if (!range.saved_label || room_to_restate(range) > budget) continue;
            budget -= room_to_restate(range);
            range.slot = restate(range, depth, kStillOpen);
        }
    }
}

void ThreadLog::forget_open_ranges(bool keep_depths) {
    for (Stack* stack = stacks_; stack < stacks_ + stack_count_; ++stack) {
        for (OpenRange* range = stack->ranges; range < stack->ranges + stack->depth; ++range) {
            release(range->saved_label);
            *range = unrecorded(range->token);
        }
        if (!keep_depths) stack->depth = stack->unrecorded = 0;
    }
}

}  // namespace ranktape
