// A bounded tape's sealed chunks, oldest first, and the rule for when to write over one.
#pragma once

#include <stdint.h>

namespace ranktape {

// Guarded by the tape's lock.
class Ring {
  public:
    struct Entry {
        uint64_t offset;
        uint32_t size;
        uint32_t sequence;
        int64_t sealed_ns;
    };
    enum class Advice { grow, reuse, wait };

    // For a chunk that would be `wanted` bytes, and must be `least`.
    Advice advise(uint32_t wanted, uint32_t least, uint64_t tape_bytes, uint64_t most_bytes,
                  int64_t now_ns);
    const Entry* oldest() const { return first_ < end_ ? &entries_[first_] : nullptr; }
    Entry take_oldest();
    void add(const Entry& entry);
    void clear() { first_ = end_ = 0; }

    // The cap, or less while the disk of `fd` is short of space.
    static uint64_t most_bytes(int fd);
    static bool has_room_for(uint32_t bytes);
    static bool has_room_for(uint32_t bytes, uint64_t most_bytes);
    static void count(int64_t bytes);

  private:
    Entry* entries_ = nullptr;
    uint32_t capacity_ = 0, first_ = 0, end_ = 0;
};

}  // namespace ranktape
