#include "cuda/buffers.h"

#include <errno.h>
#include <stdlib.h>

#include "base/mutex.h"
#include "cuda/work.h"

namespace ranktape::cuda::buffers {
namespace {

// About 300 kernels. CUPTI keeps a whole buffer until all its work has ended, so this bounds
// what a killed process loses.
constexpr size_t kBufferBytes = 64 << 10;
constexpr size_t kMostSpares = 32;

struct Buffer {
    Buffer* next;
    alignas(8) uint8_t bytes[kBufferBytes];
};

// CUPTI calls us with its own lock held, so this one is never held during a call to CUPTI.
Mutex mutex;
Buffer* oldest_lent;
Buffer** after_newest_lent = &oldest_lent;
Buffer* spares;
size_t spare_count;
Counts so_far;

// Null if it is another tool's.
Buffer* remove_lent(const uint8_t* bytes) {
    Locked locked(mutex);
    for (Buffer** link = &oldest_lent; *link; link = &(*link)->next) {
        Buffer* buffer = *link;
        if (buffer->bytes != bytes) continue;
        *link = buffer->next;
        if (!buffer->next) after_newest_lent = link;
        return buffer;
    }
    return nullptr;
}

void recycle(Buffer* buffer) {
    Locked locked(mutex);
    ++so_far.returned;
    if (spare_count == kMostSpares) return free(buffer);
    buffer->next = spares;
    spares = buffer;
    ++spare_count;
}

}  // namespace

void lend(uint8_t** bytes, size_t* size, size_t* most_records) {
    Locked locked(mutex);
    Buffer* buffer = spares;
    if (buffer) {
        spares = buffer->next;
        --spare_count;
    } else {
        buffer = static_cast<Buffer*>(malloc(sizeof(Buffer)));
    }
    *bytes = buffer ? buffer->bytes : nullptr;
    *size = buffer ? kBufferBytes : 0;
    *most_records = 0;
    if (!buffer) return;
    buffer->next = nullptr;
    *after_newest_lent = buffer;
    after_newest_lent = &buffer->next;
    ++so_far.lent;
}

void take_back(void*, uint32_t, uint8_t* bytes, size_t, size_t used) {
    Buffer* buffer = remove_lent(bytes);
    if (!buffer) return;
    const int job_errno = errno;
    write_records(bytes, used);
    recycle(buffer);
    errno = job_errno;
}

Counts counts() {
    Locked locked(mutex);
    return so_far;
}

}  // namespace ranktape::cuda::buffers
