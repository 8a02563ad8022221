#include "base/memory.h"

#include <stdlib.h>
#include <sys/mman.h>

namespace ranktape {

__thread uint32_t WithoutMalloc::depth_;
bool WithoutMalloc::is_needed_;

namespace {

struct alignas(16) Header {
    size_t size;
    bool is_mapped;
};

Header* header_of(void* memory) { return static_cast<Header*>(memory) - 1; }

}  // namespace

void* allocate(size_t size) {
    const bool is_mapped = WithoutMalloc::is_active();
    const size_t whole = sizeof(Header) + size;
    void* memory =
        is_mapped ? mmap(nullptr, whole, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
                  : calloc(1, whole);
    if (!memory || memory == MAP_FAILED) return nullptr;
    return new (memory) Header{size, is_mapped} + 1;
}

// Where malloc may not be entered, its blocks are leaked. That is a few for each thread.
void release(void* memory) {
    if (!memory) return;
    Header* header = header_of(memory);
    if (header->is_mapped) {
        munmap(header, sizeof(Header) + header->size);
    } else if (!WithoutMalloc::is_active()) {
        free(header);
    }
}

void* enlarge(void* memory, size_t size) {
    void* larger = allocate(size);
    if (larger && memory) {
        memcpy(larger, memory, header_of(memory)->size);
        release(memory);
    }
    return larger;
}

char* copy_of(const char* bytes, size_t size) {
    auto* copy = static_cast<char*>(allocate(size + 1));
    if (copy) memcpy(copy, bytes, size);
    return copy;
}

}  // namespace ranktape
