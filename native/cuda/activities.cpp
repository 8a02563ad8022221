#include "cuda/activities.h"

#include "cuda/calls.h"
#include "process/settings.h"
#include "tape/tape.h"

namespace ranktape::cuda::activities {
namespace {

// CUPTI 13.0 may keep a buffer of 3.2 MB on the GPU for each 110,000 kernels of graphs.
constexpr size_t kPoolLimit = 32;

constexpr uint32_t kLaunchesKept = 1 << 16;  // far more than a GPU's queue and a buffer hold

bool traces_whole_graphs;
bool was_left_on;
uint32_t wanted_launches[kLaunchesKept];

bool guards_graphs() {
    return cupti.version / 100 == 1300 && !settings().cuda_graph_nodes && !traces_whole_graphs;
}

template <class Visit>
void for_each_activity(Visit visit) {
    for (const auto& it : kUsualActivities) visit(it.kind, it.what);
    if (settings().cuda_allocations) visit(Activity::allocation, "allocations");
    if (traces_whole_graphs) visit(Activity::graph, "graphs as a whole");
}

}  // namespace

void turn_on(bool as_cuda_starts) {
    // CUPTI crashes in the launch of a graph that was made before whole graphs were turned on.
    traces_whole_graphs = settings().cuda_whole_graphs && as_cuda_starts;
    if (static bool is_said; settings().cuda_whole_graphs && !as_cuda_starts && !is_said) {
        is_said = true;
        tape::write_diagnostic("graphs_traced_by_node");
    }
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

void note_launch(uint32_t correlation) {
    __atomic_store_n(&wanted_launches[correlation % kLaunchesKept], correlation, __ATOMIC_RELAXED);
}

bool is_wanted_kernel(uint32_t correlation) {
    return !__atomic_load_n(&was_left_on, __ATOMIC_RELAXED) || !is_subscribed() ||
           __atomic_load_n(&wanted_launches[correlation % kLaunchesKept], __ATOMIC_RELAXED) ==
               correlation;
}

}  // namespace ranktape::cuda::activities
