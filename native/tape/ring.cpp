#include "tape/ring.h"

#include <sys/vfs.h>

#include "base/memory.h"
#include "control/page.h"

namespace ranktape {
namespace {

constexpr uint64_t kLeastShareBytes = 5 << 18;

uint64_t used_bytes() { return __atomic_load_n(&control->used_bytes, __ATOMIC_RELAXED); }

// The last eighth is for processes that have less than half their share, such as late ones.
bool may_grow(uint32_t bytes, uint64_t tape_bytes, uint64_t most) {
    const uint64_t usual = most - most / 8;
    if (!most || used_bytes() + bytes <= usual) return true;
    const uint32_t writers = __atomic_load_n(&control->writers, __ATOMIC_RELAXED);
    // What then remains is for first chunks, until the supervisor has dropped a dead tape.
    return tape_bytes < usual / (writers ? writers : 1) / 2 &&
           used_bytes() + bytes <= most - most / 32;
}

}  // namespace

uint64_t Ring::most_bytes(int fd) {
    const uint64_t most = control->most_bytes, ppm = control->space_share_ppm;
    struct statfs disk;
    if (!ppm || fstatfs(fd, &disk) < 0 || !disk.f_blocks) return most;
    const double room = double(disk.f_bavail) * double(disk.f_bsize) + double(used_bytes());
    const double share = room * double(ppm) / 1e6;
    if (share >= double(most)) return most;
    return share > kLeastShareBytes ? uint64_t(share) : kLeastShareBytes;
}

bool Ring::has_room_for(uint32_t bytes) { return has_room_for(bytes, control->most_bytes); }

bool Ring::has_room_for(uint32_t bytes, uint64_t most_bytes) {
    return !most_bytes || used_bytes() + bytes <= most_bytes;
}

void Ring::count(int64_t bytes) {
    __atomic_add_fetch(&control->used_bytes, uint64_t(bytes), __ATOMIC_RELAXED);
}

Ring::Advice Ring::advise(uint32_t wanted, uint32_t least, uint64_t tape_bytes, uint64_t most_bytes,
                          int64_t now_ns) {
    const int64_t keep_ns = control->keep_ns;
    const bool is_full = !may_grow(wanted, tape_bytes, most_bytes);
    for (; first_ < end_; ++first_) {
        const Entry& oldest = entries_[first_];
        if (!is_full && !(keep_ns && now_ns - oldest.sealed_ns > keep_ns)) break;
        // A thread's first, small chunks are passed over for good.
        if (oldest.size >= least && oldest.size >= wanted / 4) return Advice::reuse;
    }
    return has_room_for(wanted) ? Advice::grow : Advice::wait;
}

Ring::Entry Ring::take_oldest() { return entries_[first_++]; }

void Ring::add(const Entry& entry) {
    if (!control->most_bytes && !control->keep_ns) return;
    if (end_ == capacity_ && first_ > end_ / 2) {
        memmove(entries_, entries_ + first_, (end_ - first_) * sizeof(Entry));
        end_ -= first_;
        first_ = 0;
    }
    if (grow(entries_, capacity_, end_ + 1)) entries_[end_++] = entry;
}

}  // namespace ranktape
