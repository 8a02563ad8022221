#include "monitor/sampled.h"

#include <errno.h>
#include <signal.h>
#include <unistd.h>

#include "base/attributes.h"
#include "control/page.h"

namespace ranktape::history {

namespace {

uint32_t own_pid;

// A process that finds no slot has none of these figures in its history.
ControlPage::Sampled* slot_for(uint32_t pid) {
    for (auto& slot : control->sampled) {
        if (slot.pid && slot.pid != pid) continue;
        __atomic_store_n(&slot.pid, pid, __ATOMIC_RELEASE);
        return &slot;
    }
    for (auto& slot : control->sampled) {
        if (!kill(pid_t(slot.pid), 0) || errno != ESRCH) continue;
        slot.link = {};
        slot.worker_bytes = 0;
        __atomic_store_n(&slot.pid, pid, __ATOMIC_RELEASE);
        return &slot;
    }
    return nullptr;
}

}  // namespace

void add_sampled_figures(Record& record) {
    if (!own_pid) own_pid = uint32_t(getpid());
    // A torn read mixes two samples of one process, which does no harm.
    for (const auto& slot : control->sampled) {
        const uint32_t pid = __atomic_load_n(&slot.pid, __ATOMIC_ACQUIRE);
        if (!pid) return;
        if (pid != own_pid) continue;
        record.link = slot.link;
        record.memory.workers = slot.worker_bytes;
        return;
    }
}

void forget_slot_after_fork() { own_pid = 0; }

// Only the host's sampler calls these two.
RANKTAPE_EXPORT void ranktape_set_link(uint32_t pid, const Link* link) {
    if (auto* slot = slot_for(pid)) slot->link = *link;
}

RANKTAPE_EXPORT void ranktape_set_worker_memory(uint32_t pid, float bytes) {
    if (auto* slot = slot_for(pid)) slot->worker_bytes = bytes;
}

}  // namespace ranktape::history
