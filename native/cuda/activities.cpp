#include "cuda/activities.h"

#include "cuda/calls.h"
#include "cuda/work.h"
#include "process/settings.h"
#include "tape/tape.h"

namespace ranktape::cuda::activities {
namespace {

// CUPTI 13.0 was seen to keep 3.2 MB of GPU memory for each 110,000 kernels of graphs.
constexpr uint64_t kMostGraphNodes = 1000000;
constexpr size_t kPoolLimit = 32;  // bounds the memory even if whole graphs do not

constexpr uint32_t kLaunchesKept = 1 << 16;  // far more than a GPU's queue and a buffer hold

bool is_limited;
bool was_left_on;
uint32_t wanted_launches[kLaunchesKept];

bool guards_graphs() {
    return cupti.version / 100 == 1300 && !settings().cuda_graph_nodes &&
           !settings().cuda_whole_graphs;
}

template <class Visit>
void for_each_activity(Visit visit) {
    for (const auto& it : kUsualActivities) visit(it.kind, it.what);
    if (settings().cuda_allocations) visit(Activity::allocation, "allocations");
    if (settings().cuda_whole_graphs || is_limited) visit(Activity::graph, "graphs as a whole");
}

}  // namespace

void turn_on() {
    if (guards_graphs()) {
        size_t limit = kPoolLimit, size = sizeof limit;
        cupti.cuptiActivitySetAttribute(Attribute::pool_limit, &size, &limit);
    }
    // A failure that hits every kind is one failure.
    struct {
        Result result = kSuccess;
        Text lost{256};
    } failed;
    for_each_activity([&failed](Activity kind, const char* what) {
        const Result result = cupti.cuptiActivityEnable(kind);
        if (result == kSuccess) return;
        failed.lost.add(failed.result ? ", " : "").add(what);
        if (!failed.result) failed.result = result;
    });
    succeeded(failed.result, "cuptiActivityEnable", failed.lost.data());
    // Otherwise each poll of an unfinished event would be a synchronisation.
    if (cupti.cuptiActivityEnableAllSyncRecords) cupti.cuptiActivityEnableAllSyncRecords(0);
}

void turn_off() {
    __atomic_store_n(&was_left_on, is_fragile(), __ATOMIC_RELAXED);
    for_each_activity([](Activity kind, const char*) {
        if (kind != Activity::kernel || !is_fragile()) cupti.cuptiActivityDisable(kind);
    });
    if (cupti.cuptiActivityEnableAllSyncRecords) cupti.cuptiActivityEnableAllSyncRecords(1);
}

void limit_graph_nodes() {
    if (is_limited || !guards_graphs() || work_so_far().graph_nodes < kMostGraphNodes) return;
    is_limited = true;
    if (succeeded(cupti.cuptiActivityEnable(Activity::graph), "cuptiActivityEnable",
                  "graphs as a whole")) {
        tape::write_diagnostic("graph_nodes_limited");
    }
}

void note_launch(uint32_t correlation) {
    __atomic_store_n(&wanted_launches[correlation % kLaunchesKept], correlation, __ATOMIC_RELAXED);
}

bool is_wanted_kernel(uint32_t correlation) {
    return !__atomic_load_n(&was_left_on, __ATOMIC_RELAXED) || !is_subscribed() ||
           __atomic_load_n(&wanted_launches[correlation % kLaunchesKept], __ATOMIC_RELAXED) ==
               correlation;
}

}  // namespace ranktape::cuda::activities
