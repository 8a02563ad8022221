// What the Python agent calls. Its labels arrive ready made, fields and all.
#include "torch/agent_calls.h"

#include "control/triggers.h"
#include "cuda/session.h"
#include "monitor/history.h"
#include "python/agent_label.h"
#include "tape/recording.h"
#include "tensors/tracker.h"
#include "torch/operators.h"

using namespace ranktape;

namespace {

__thread uint32_t call_under_way;

uint64_t start(const char* label, const Values& values) {
    uint64_t id = 0;
    if (Recording log; log) id = log->start(AgentLabel(label), values);
    history::begin_range(label, id);
    return id;
}

}  // namespace

RANKTAPE_EXPORT int ranktape_start() { return start_recorder(); }

RANKTAPE_EXPORT void ranktape_fact(const char* fields, size_t size) {
    tape::write_fact(fields, size);
}

RANKTAPE_EXPORT void ranktape_exit(int status) {
    cuda::finish();
    tape::write_exit(status);
}

RANKTAPE_EXPORT void ranktape_set_work(int work) { tape::set_work(Work(work)); }

RANKTAPE_EXPORT void ranktape_leave() {
    window::leave();
    history::close();
}

RANKTAPE_EXPORT void ranktape_sample(const char* metric, double value) {
    if (Recording log; log) log->add_sample(AgentLabel(metric), value);
}

RANKTAPE_EXPORT void ranktape_push_module(const char* label) {
    torch::follow_window();
    if (Recording log; log) log->push(kModuleStack, AgentLabel(label), Values());
    history::begin_module(label);
    tensors::enter_module(label);
}

RANKTAPE_EXPORT void ranktape_pop_module() {
    tensors::leave_module();
    history::end_module();
    if (Recording log; log) log->pop(kModuleStack);
}

RANKTAPE_EXPORT uint64_t ranktape_start_range(const char* label) {
    torch::follow_window();
    return start(label, Values());
}

// An optimizer's range says which step it is in, since the tape may not hold the earlier ones.
RANKTAPE_EXPORT uint64_t ranktape_start_update(const char* label) {
    Values values;
    values.add(ValueType::sequence, triggers::steps_ended());
    history::note_update();
    return start(label, values);
}

RANKTAPE_EXPORT void ranktape_end_step() { triggers::on_step_end(); }

// Returns how many steps have ended, which is at least `ended`.
RANKTAPE_EXPORT uint64_t ranktape_reach_step(uint64_t ended) { return triggers::reach_step(ended); }

RANKTAPE_EXPORT void ranktape_end_range_with(uint64_t id, uint64_t result) {
    Values values;
    values.add(ValueType::result, result);
    history::end_range(id);
    if (Recording log; log && id) log->end(id, values);
}

// For a call that is a whole step. Its result is the step's number; one that failed has none.
RANKTAPE_EXPORT void ranktape_end_step_range(uint64_t id) {
    ranktape_end_range_with(id, triggers::steps_ended());
    history::note_update();
    triggers::on_step_end();
}

// `time_ns` is CLOCK_MONOTONIC's, or 0 for now.
RANKTAPE_EXPORT void ranktape_stack(const char* frames, uint32_t tid, uint64_t time_ns) {
    if (Recording log; log) {
        log->add_stack(AgentLabel(frames), tid,
                       time_ns ? time_ns : uint64_t(clock_ns(CLOCK_MONOTONIC)));
    }
}

RANKTAPE_EXPORT void ranktape_end_range(uint64_t id) {
    history::end_range(id);
    if (Recording log; log) log->end(id, Values());
}

// `peer` is negative for none. Returns what `ranktape_leave_collective` needs to tie the call to
// its backend's ranges.
RANKTAPE_EXPORT uint64_t ranktape_enter_collective(const char* label, uint64_t sequence,
                                                   uint64_t bytes, int64_t peer) {
    control->advance();
    history::count_call(label, peer);
    call_under_way = history::begin_collective();
    Values values;
    values.add(ValueType::sequence, sequence);
    values.add(ValueType::bytes, bytes);
    if (peer >= 0) values.add(ValueType::peer, uint64_t(peer));
    if (Recording log; log) log->push(kCollectiveStack, AgentLabel(label), values);
    return torch::next_backend_id();
}

RANKTAPE_EXPORT void ranktape_leave_collective(uint64_t backend_id_at_entry) {
    Values values;
    if (backend_id_at_entry) {
        values.add(ValueType::backend_id_before, backend_id_at_entry);
        values.add(ValueType::backend_id_after, torch::next_backend_id());
    }
    if (Recording log; log) log->pop(kCollectiveStack, &values);
    history::end_collective(call_under_way);
}

RANKTAPE_EXPORT void ranktape_set_rank(int32_t rank, int32_t world_size) {
    history::set_rank(rank, world_size);
}

RANKTAPE_EXPORT void ranktape_set_gpu_times(float step_ns, float collective_ns, float data_ns) {
    history::set_gpu_times({step_ns, collective_ns, data_ns});
}
