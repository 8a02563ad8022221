#pragma once

#include <stddef.h>

#include "base/attributes.h"
#include "tape/format.h"

namespace ranktape {

// One mapped stretch of the tape, with one writer. Slots fill it from the front and label text
// from the back. Nothing is visible to a reader until `commit`, which is a single store.
class Chunk {
  public:
    // Maps `header.size` reserved bytes at `offset` of the file, and writes the header.
    bool map(int fd, uint64_t offset, ChunkHeader header);
    uint64_t offset() const { return offset_; }
    // Faults the pages in at once, which is cheaper than one by one.
    void prefault() const;
    void unmap();
    // Puts private memory under the chunk, for a writer that cannot be told to stop.
    void detach_from_file();

    static constexpr size_t kRoomForEvent = 2 * sizeof(Slot);  // it may need a new time base
    static constexpr size_t room_for_label(size_t size) {
        return sizeof(Slot) + (size + 7) / 8 * 8;
    }
    static uint32_t size_for(size_t room);

    bool mapped() const { return base_ != nullptr; }
    uint32_t size() const { return size_; }
    uint32_t sequence() const { return sequence_; }
    size_t room() const { return size_ - slots_ * sizeof(Slot) - heap_words_ * 8; }
    uint64_t range_id(uint32_t index) const { return uint64_t(sequence_) << kSlotBits | index; }
    const char* label_text(uint32_t event) const { return base_ + (label_slot(event).head >> 32); }
    size_t label_size(uint32_t event) const { return label_slot(event).word; }

    // The callers of these have checked `room()`. Each returns the new slot's index.
    RANKTAPE_RARE uint32_t add_label(const char* text, size_t size);
    uint32_t add_event(uint32_t head, uint64_t now, uint64_t word = 0) {
        return add(timed(head, now), word);
    }
    // A range's duration is filled in later, so it is checked by itself, not by the checksum.
    uint32_t add_range(uint32_t head, uint64_t start, uint64_t duration) {
        return add_unsummed(timed(head, start), checked_word(duration));
    }
    uint32_t add_value(ValueType type, uint64_t bits, uint32_t label = 0) {
        return add(slot_head(Kind::value, label, uint32_t(type)), bits);
    }
    uint32_t add_stack(uint32_t label, uint32_t tid, uint64_t time_ns) {
        return add(uint64_t(tid) << 32 | slot_head(Kind::stack, label), time_ns);
    }
    // GPU work brings its own time, so the place of the ticks holds its correlation id.
    uint32_t add_gpu_work(uint32_t label, uint64_t correlation, uint64_t start_ns) {
        return add(correlation << 32 | slot_head(Kind::gpu, label, uint32_t(correlation >> 32)),
                   start_ns);
    }

    void set_duration(uint32_t index, uint64_t duration) {
        __atomic_store_n(&slot(index).word, checked_word(duration), __ATOMIC_RELAXED);
    }
    void set_extent(uint64_t tape_bytes) {
        __atomic_store_n(&header().extent, checked_word(tape_bytes), __ATOMIC_RELEASE);
    }
    void set_work(uint64_t work) { set_extent(work); }
    void commit(bool sealed = false) {
        __atomic_store_n(&header().commit, commit_word(slots_, heap_words_, sealed, sum_),
                         __ATOMIC_RELEASE);
    }
    void seal() { commit(true); }

  private:
    ChunkHeader& header() const { return *reinterpret_cast<ChunkHeader*>(base_); }

    Slot& slot(uint32_t index) const { return reinterpret_cast<Slot*>(base_)[index]; }
    const Slot& label_slot(uint32_t event) const { return slot(label_of(slot(event))); }

    uint64_t timed(uint32_t head, uint64_t now) {
        if (__builtin_expect(now - base_ticks_ > UINT32_MAX, false)) {
            add(slot_head(Kind::time), base_ticks_ = now);
        }
        return (now - base_ticks_) << 32 | head;
    }
    uint32_t add(uint64_t head, uint64_t word) {
        sum_ += word * word_weight(2 * slots_ + 1);
        return add_unsummed(head, word);
    }
    uint32_t add_unsummed(uint64_t head, uint64_t word) {
        const uint32_t index = slots_++;
        sum_ += head * word_weight(2 * index);
        slot(index) = {head, word};
        return index;
    }

    char* base_ = nullptr;
    uint64_t offset_ = 0;
    uint32_t lead_ = 0;  // bytes mapped before `base_`: a chunk need not start on a page
    uint32_t size_ = 0;
    uint32_t sequence_ = 0;
    uint32_t slots_ = 0;
    uint32_t heap_words_ = 0;
    uint64_t sum_ = 0;
    uint64_t base_ticks_ = 0;
};

}  // namespace ranktape
