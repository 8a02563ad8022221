#pragma once

#include "base/hash.h"
#include "base/memory.h"

namespace ranktape::tensors {

// Open addressing with linear probing, for plain entries whose `key` is never 0.
template <class Entry>
class HashTable {
  public:
    size_t size() const { return size_; }

    Entry* find(uint64_t key) {
        Entry* entry = capacity_ && key ? &place_of(key) : nullptr;
        return entry && entry->key ? entry : nullptr;
    }

    // The key must be new. False if memory has run out.
    bool add(const Entry& entry) {
        if (2 * size_ >= capacity_ && !grow()) return false;
        place_of(entry.key) = entry;
        ++size_;
        return true;
    }

    // Later entries of the same run move up, so that no search stops short of them.
    void remove(Entry* entry) {
        const size_t mask = capacity_ - 1;
        size_t hole = size_t(entry - entries_);
        for (size_t next = (hole + 1) & mask; entries_[next].key; next = (next + 1) & mask) {
            if (((next - home_of(entries_[next].key)) & mask) < ((next - hole) & mask)) continue;
            entries_[hole] = entries_[next];
            hole = next;
        }
        entries_[hole].key = 0;
        --size_;
    }

    template <class Visit>
    void for_each(const Visit& visit) const {
        for (size_t i = 0; i < capacity_; ++i) {
            if (entries_[i].key) visit(entries_[i]);
        }
    }

  private:
    static constexpr size_t kFirstCapacity = 1024;

    size_t home_of(uint64_t key) const { return hash_word(0, key) & (capacity_ - 1); }

    Entry& place_of(uint64_t key) {
        size_t index = home_of(key);
        while (entries_[index].key && entries_[index].key != key) {
            index = (index + 1) & (capacity_ - 1);
        }
        return entries_[index];
    }

    bool grow() {
        HashTable larger;
        larger.capacity_ = capacity_ ? 2 * capacity_ : kFirstCapacity;
        larger.entries_ = static_cast<Entry*>(allocate(larger.capacity_ * sizeof(Entry)));
        if (!larger.entries_) return false;
        for_each([&larger](const Entry& entry) { larger.add(entry); });
        release(entries_);
        *this = larger;
        return true;
    }

    Entry* entries_ = nullptr;
    size_t capacity_ = 0;
    size_t size_ = 0;
};

}  // namespace ranktape::tensors
