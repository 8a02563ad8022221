#include "tape/chunk.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

namespace ranktape {
namespace {

constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE; kernels before 5.14 just refuse it

uint64_t weighted_sum(const char* base, size_t first_word, size_t words) {
    uint64_t sum = 0;
    for (size_t i = first_word; i < first_word + words; ++i) {
        uint64_t word;
        memcpy(&word, base + 8 * i, 8);
        sum += word * word_weight(i);
    }
    return sum;
}

}  // namespace

uint32_t Chunk::size_for(size_t room) {
    const size_t bytes = sizeof(ChunkHeader) + room;
    return uint32_t((bytes + kChunkAlignment - 1) / kChunkAlignment * kChunkAlignment);
}

bool Chunk::map(int fd, uint64_t offset, ChunkHeader fields) {
    const auto lead = uint32_t(offset % uint64_t(sysconf(_SC_PAGESIZE)));
    void* mapping = mmap(nullptr, lead + fields.size, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
                         off_t(offset - lead));
    if (mapping == MAP_FAILED) return false;
    base_ = static_cast<char*>(mapping) + lead;
    offset_ = offset;
    lead_ = lead;
    size_ = fields.size;
    sequence_ = fields.sequence;
    slots_ = sizeof(ChunkHeader) / sizeof(Slot);
    heap_words_ = 0;
    base_ticks_ = fields.opened.ticks;

    fields.magic = kMagic;
    sum_ = weighted_sum(reinterpret_cast<const char*>(&fields), 0,
                        offsetof(ChunkHeader, header_sum) / 8);
    fields.header_sum = sum_;
    if (fields.replaced) {
        // One system call, so that a kill leaves the old chunk or the new, and never half a header.
        fields.commit = commit_word(slots_, 0, false, sum_);
        if (pwrite(fd, &fields, sizeof fields, off_t(offset)) == sizeof fields) return true;
        unmap();
        return false;
    }
    fields.magic = 0;
    header() = fields;
    commit();
    // The magic goes last: a kill before it leaves no chunk rather than a damaged one.
    __atomic_store_n(&header().magic, kMagic, __ATOMIC_RELEASE);
    return true;
}

void Chunk::prefault() const { madvise(base_ - lead_, lead_ + size_, kPopulateWrite); }

void Chunk::unmap() {
    if (base_) munmap(base_ - lead_, lead_ + size_);
    *this = Chunk();
}

void Chunk::detach_from_file() {
    if (!base_) return;
    mmap(base_ - lead_, lead_ + size_, PROT_READ | PROT_WRITE,
         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

uint32_t Chunk::add_label(const char* text, size_t size) {
    const auto words = uint32_t((size + 7) / 8);
    heap_words_ += words;
    const uint32_t offset = size_ - 8 * heap_words_;
    memcpy(base_ + offset, text, size);
    memset(base_ + offset + size, 0, 8 * words - size);
    sum_ += weighted_sum(base_, offset / 8, words);
    return add(uint64_t(offset) << 32 | slot_head(Kind::label), size);
}

}  // namespace ranktape
