#include "control/page.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/attributes.h"
#include "process/settings.h"
#include "tape/clock.h"

namespace ranktape {
namespace {

ControlPage private_page;

ControlPage* map_page(const char* path) {
    const int fd = open(path, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0) return nullptr;
    struct stat status;
    void* mapping = MAP_FAILED;
    if (fstat(fd, &status) == 0 && size_t(status.st_size) >= sizeof(ControlPage)) {
        mapping = mmap(nullptr, sizeof(ControlPage), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    }
    close(fd);
    if (mapping == MAP_FAILED) return nullptr;
    auto* page = static_cast<ControlPage*>(mapping);
    if (page->magic == ControlPage::kMagic) return page;
    munmap(mapping, sizeof(ControlPage));
    return nullptr;
}

}  // namespace

ControlPage* control = &private_page;

bool is_supervised() { return control != &private_page; }

// No lock, since a process may be killed while it holds one.
void ControlPage::change(Change how) {
    uint64_t before = __atomic_load_n(&state, __ATOMIC_ACQUIRE), after;
    do {
        uint32_t gate = uint32_t(before), holders = uint32_t(before >> 32);
        bool is_open = gate & 1;
        if (how == Change::hold) ++holders;
        if (how == Change::let_go && holders) is_open = --holders;
        if (how == Change::close) holders = is_open = false;
        if (how == Change::hold || how == Change::open) is_open = true;
        if (is_open != (gate & 1) || how == Change::announce) {
            gate = (gate | 1) + 1 + is_open;
            __atomic_store_n(&changed_at_ns[gate / 2 % kChangesKept], clock_ns(CLOCK_REALTIME),
                             __ATOMIC_RELAXED);
        }
        after = uint64_t(holders) << 32 | gate;
    } while (!__atomic_compare_exchange_n(&state, &before, after, true, __ATOMIC_ACQ_REL,
                                          __ATOMIC_ACQUIRE));
}

Attachment attach_control() {
    const char* path = variable("RANKTAPE_CONTROL");
    if (ControlPage* page = path ? map_page(path) : nullptr) {
        control = page;
        return Attachment::attached;
    }
    private_page.state = 1;
    private_page.most_bytes = uint64_t(settings().most_bytes);
    private_page.space_share_ppm = uint64_t(settings().space_share_ppm);
    private_page.keep_ns = settings().keep_ms * 1000000;
    return path ? Attachment::unreachable : Attachment::none_given;
}

}  // namespace ranktape

// For the supervisor, since Python has no atomics.
RANKTAPE_EXPORT void ranktape_control_change(ranktape::ControlPage* page, int how) {
    page->change(ranktape::ControlPage::Change(how));
}

RANKTAPE_EXPORT void ranktape_control_add_bytes(ranktape::ControlPage* page, int64_t bytes) {
    __atomic_add_fetch(&page->used_bytes, uint64_t(bytes), __ATOMIC_RELAXED);
}

RANKTAPE_EXPORT size_t ranktape_control_size() { return sizeof(ranktape::ControlPage); }
