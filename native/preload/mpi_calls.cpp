#include "preload/mpi_calls.h"

#include "base/hash.h"
#include "control/page.h"
#include "process/settings.h"
#include "tape/recording.h"

using namespace ranktape;

namespace {

// Requests are tied to their calls as PyTorch's backends are, under a thread number of their own.
uint64_t last_backend_id = uint64_t(0x7fff) << 48;

}  // namespace

bool ranktape_start_mpi() { return start_recorder() && settings().mpi; }

uint64_t ranktape_enter_mpi(const MpiCall* call) {
    if (call->collective) control->advance();
    Recording log;
    if (!log) return 0;
    const uint64_t hash = salted(hash_string(call->function ? call->function : ""), 'm');
    const auto describe_call = [call](Text& text) {
        add_kind_and_name(text, "mpi", call->function).next_field().add(call->family);
    };
    if (call->function) log->push(kMpiStack, make_label(hash, describe_call), Values(), call);
    if (!call->collective) return 0;

    const auto describe_collective = [call](Text& text) {
        add_kind_and_name(text, "collective", call->collective).next_field().add(call->group);
        text.next_field().add("mpi").next_field().next_field().next_field().next_field();
        text.add(call->returns_at_once ? "nonblocking" : "blocking");
    };
    Values values;
    values.add(ValueType::sequence, call->sequence);
    values.add(ValueType::bytes, call->bytes);
    if (call->peer >= 0) values.add(ValueType::peer, uint64_t(call->peer));
    const uint64_t group_hash =
        hash_word(hash_word(hash, hash_string(call->collective)), hash_string(call->group));
    log->push(kCollectiveStack, make_label(group_hash, describe_collective), values, call);
    if (!call->returns_at_once) return 0;

    const uint64_t id = __atomic_add_fetch(&last_backend_id, 2, __ATOMIC_RELAXED);
    Values request, bracket;
    request.add(ValueType::backend_id, id);
    bracket.add(ValueType::backend_id_before, id - 1);
    bracket.add(ValueType::backend_id_after, id + 1);
    log->pop(kCollectiveStack, &bracket, call);
    const auto describe_request = [call](Text& text) {
        add_kind_and_name(text, "backend", call->function);
    };
    return log->start(make_label(hash + 1, describe_request), request);
}

void ranktape_leave_mpi(const MpiCall* call) {
    Recording log;
    if (!log) return;
    if (call->collective && !call->returns_at_once) log->pop(kCollectiveStack, nullptr, call);
    log->pop(kMpiStack, nullptr, call);
}
