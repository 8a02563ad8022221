// Records PyTorch's operators and annotations through its global RecordFunction callbacks, which
// see every thread and leave the job free to run torch.profiler.
#include "torch/operators.h"

#include <dlfcn.h>

#include "base/attributes.h"
#include "base/hash.h"
#include "base/memory.h"
#include "control/triggers.h"
#include "monitor/history.h"
#include "process/settings.h"
#include "tape/recording.h"
#include "torch/inputs.h"

namespace ranktape::torch {
namespace {

constexpr size_t kRoomForRecord = 2048;  // several times any version's sizeof(RecordFunction)
constexpr int kFieldsFromDtypesToArguments = 5;  // see tape/label.h

uint64_t (*add_callback)(Callback);
void (*remove_callback)(uint64_t);
void (*disable_callback)(uint64_t);
void (*enable_callback)(uint64_t);
const char* (*name_of)(const RecordFunction*);
bool (*is_async)(const RecordFunction*);
void (*construct_record)(void*, Scope);
void (*destroy_record)(void*);
uint64_t (*current_thread)();
const void* undefined_tensor;

Layout layout;
bool recording = false;

// PyTorch prepares every call for any callback, so outside a window there is only the doorbell,
// which hears one operator in so many.
constexpr double kDoorbellShare = 0.005;
uint64_t operator_handles[2], doorbell_handle;
enum Callbacks : uint8_t { kNone, kDoorbell, kOperators };
Callbacks enabled = kOperators;
bool is_switching;

using Probe = void (*)(const RecordFunction*, const char* name);
Probe probe;
uint64_t probe_handle;

uint64_t with_thread(const void* record, uint32_t thread_offset, uint32_t number_offset) {
    return field_at<uint64_t>(record, thread_offset) << 48 |
           field_at<uint64_t>(record, number_offset);
}

template <bool kIsBackward>
RANKTAPE_HOT OwnedContext start_operator(const RecordFunction& record) {
    Recording log;
    if (!log) return follow_window(), OwnedContext{nullptr};
    const char* name = name_of(&record);
    const Inputs inputs(record, layout, undefined_tensor);
    const bool with_arguments = inputs.has_arguments_of_use(name);
    const auto describe = [&](Text& text) {
        add_kind_and_name(text, "op", name).next_field().next_field();
        inputs.describe(text.add(kIsBackward ? "backward" : "").next_field());
        if (!with_arguments) return;
        for (int i = 0; i < kFieldsFromDtypesToArguments; ++i) text.next_field();
        inputs.describe_arguments(text);
    };
    Values values;
    if (field_at<int64_t>(&record, layout.record_sequence) >= 0) {
        // Sequence numbers count per thread, and a backward node has its forward thread's.
        const uint32_t thread = kIsBackward ? layout.record_forward_thread : layout.record_thread;
        values.add(ValueType::autograd, with_thread(&record, thread, layout.record_sequence));
    }
    uint64_t hash = inputs.hash(hash_string(name) + kIsBackward);
    if (with_arguments) hash = inputs.hash_arguments(hash);
    log->push(kOperatorStack, make_label(hash, describe), values, &record);
    return {nullptr};
}

RANKTAPE_HOT void end_operator(const RecordFunction& record, Context*) {
    if (Recording log; log) log->pop(kOperatorStack, nullptr, &record);
}

// Annotations need not nest, and a backend's may end on another thread.
OwnedContext start_annotation(const RecordFunction& record) {
    Recording log;
    Context* context = log ? create<Context>() : nullptr;
    if (!context) return {nullptr};
    const char* name = name_of(&record);
    const bool is_backend = is_async(&record);
    const auto describe = [&](Text& text) {
        add_kind_and_name(text, is_backend ? "backend" : "annotation", name);
    };
    Values values;
    if (is_backend) {
        values.add(ValueType::backend_id,
                   with_thread(&record, layout.record_thread, layout.record_id));
    }
    const uint64_t hash = hash_word(hash_string(name), is_backend);
    context->range_id = log->start(make_label(hash, describe), values);
    context->collective = is_backend ? history::begin_collective() : 0;
    return {context};
}

void end_annotation(const RecordFunction&, Context* context) {
    if (Recording log; log && context) log->end(context->range_id, Values());
    if (context) history::end_collective(context->collective);
}

OwnedContext ring_doorbell(const RecordFunction&) {
    follow_window();
    return {nullptr};
}

OwnedContext start_probe(const RecordFunction& record) {
    if (probe) probe(&record, name_of(&record));
    return {nullptr};
}

Callback make_callback(decltype(Callback::start) start, decltype(Callback::end) end, Scope scope) {
    Callback callback{start, end};
    callback.scopes[scope] = true;
    callback.needs_inputs = scope != kUser;
    callback.needs_ids = scope == kUser;
    return callback;
}

}  // namespace

void follow_window() {
    // Where a step's end begins the detail, no doorbell is needed.
    const Callbacks wanted = window::wants_detail()                                  ? kOperators
                             : settings().is_monitored || window::counts_own_steps() ? kNone
                                                                                     : kDoorbell;
    if (wanted == __atomic_load_n(&enabled, __ATOMIC_RELAXED) || !doorbell_handle) return;
    if (__atomic_exchange_n(&is_switching, true, __ATOMIC_ACQUIRE)) return;
    for (uint64_t handle : operator_handles) {
        (wanted == kOperators ? enable_callback : disable_callback)(handle);
    }
    (wanted == kDoorbell ? enable_callback : disable_callback)(doorbell_handle);
    __atomic_store_n(&enabled, wanted, __ATOMIC_RELAXED);
    __atomic_store_n(&is_switching, false, __ATOMIC_RELEASE);
}

// A record that is never started takes an id and calls no callback.
uint64_t next_backend_id() {
    if (!recording) return 0;
    alignas(16) char record[kRoomForRecord] = {};
    construct_record(record, kUser);
    const uint64_t id = with_thread(record, layout.record_thread, layout.record_id);
    destroy_record(record);
    return id;
}

}  // namespace ranktape::torch

using namespace ranktape;
using namespace ranktape::torch;

// Looks PyTorch's functions up through its already loaded extension module. Returns null, or
// the name of what is missing.
RANKTAPE_EXPORT const char* ranktape_torch_bind(const char* extension_path) {
    void* library = dlopen(extension_path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return extension_path;
    const char* missing = nullptr;
    const auto bind = [&](auto& pointer, const char* symbol) {
        void* address = dlsym(library, symbol);
        if (!address) missing = symbol;
        memcpy(&pointer, &address, sizeof address);
    };
    bind(add_callback, "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
    bind(remove_callback, "_ZN2at14removeCallbackEm");
    bind(disable_callback, "_ZN2at15disableCallbackEm");
    bind(enable_callback, "_ZN2at16reenableCallbackEm");
    bind(name_of, "_ZNK2at14RecordFunction4nameEv");
    bind(is_async, "_ZNK2at14RecordFunction7isAsyncEv");
    bind(construct_record, "_ZN2at14RecordFunctionC1ENS_11RecordScopeE");
    bind(destroy_record, "_ZN2at14RecordFunctionD1Ev");
    bind(current_thread, "_ZN2at14RecordFunction15currentThreadIdEv");
    bind(undefined_tensor, "_ZN3c1019UndefinedTensorImpl10_singletonE");
    return missing;
}

// Shows the self-test every record as it starts, until called with null. Returns PyTorch's number
// for the calling thread.
RANKTAPE_EXPORT uint64_t ranktape_torch_probe(Probe inspect) {
    if (probe) remove_callback(probe_handle);
    probe = inspect;
    if (probe) {
        Callback callback = make_callback(start_probe, nullptr, kFunction);
        callback.scopes[kBackward] = callback.scopes[kUser] = callback.needs_ids = true;
        probe_handle = add_callback(callback);
    }
    return current_thread();
}

// For the self-test: the shapes and dtypes that would be recorded under a candidate layout.
RANKTAPE_EXPORT size_t ranktape_torch_describe(const RecordFunction* record,
                                               const Layout* candidate, char* out,
                                               size_t capacity) {
    Text text(capacity);
    Inputs(*record, *candidate, undefined_tensor).describe(text);
    memcpy(out, text.data(), text.size());
    return text.size();
}

// Likewise the arguments, of any operator.
RANKTAPE_EXPORT size_t ranktape_torch_describe_arguments(const RecordFunction* record,
                                                         const Layout* candidate, char* out,
                                                         size_t capacity) {
    Text text(capacity);
    Inputs(*record, *candidate, undefined_tensor).describe_arguments(text);
    memcpy(out, text.data(), text.size());
    return text.size();
}

RANKTAPE_EXPORT void ranktape_torch_record(const Layout* proven, int with_operators) {
    layout = *proven;
    recording = true;
    add_callback(make_callback(start_annotation, end_annotation, kUser));
    if (!with_operators) return;
    Callback forward = make_callback(start_operator<false>, end_operator, kFunction);
    forward.scopes[kTorchScript] = true;
    operator_handles[0] = add_callback(forward);
    operator_handles[1] =
        add_callback(make_callback(start_operator<true>, end_operator, kBackward));
    Callback doorbell = make_callback(ring_doorbell, nullptr, kFunction);
    doorbell.sampling_probability = kDoorbellShare;
    doorbell.needs_inputs = false;
    disable_callback(doorbell_handle = add_callback(doorbell));
    triggers::add_follower(follow_window);
    follow_window();
}
