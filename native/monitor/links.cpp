#include "monitor/links.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/attributes.h"
#include "control/page.h"

namespace ranktape::history {

namespace {

uint32_t own_pid;

}  // namespace

Link own_link() {
    if (!own_pid) own_pid = uint32_t(getpid());
    // A torn read mixes two samples of one process, which does no harm.
    for (const auto& slot : control->links) {
        const uint32_t pid = __atomic_load_n(&slot.pid, __ATOMIC_ACQUIRE);
        if (pid == own_pid) return slot.link;
        if (!pid) break;
    }
    return {};
}

void forget_link_after_fork() { own_pid = 0; }

// Only the host's sampler calls this. A process that finds no slot has no link in its history.
RANKTAPE_EXPORT void ranktape_set_link(uint32_t pid, const Link* link) {
    const auto take = [&](auto is_suitable) {
        for (auto& slot : control->links) {
            if (!is_suitable(slot.pid)) continue;
            slot.link = *link;
            __atomic_store_n(&slot.pid, pid, __ATOMIC_RELEASE);
            return true;
        }
        return false;
    };
    if (!take([&](uint32_t owner) { return owner == pid || !owner; }))
        take([](uint32_t owner) { return kill(pid_t(owner), 0) && errno == ESRCH; });
}

}  // namespace ranktape::history
