#include "tensors/tracker.h"

#include <errno.h>

#include "base/mutex.h"
#include "tape/recording.h"
#include "tensors/call_sites.h"
#include "tensors/hash_table.h"

namespace ranktape::tensors {
namespace {

constexpr const char* kHolderNames[] = {"other",     "parameters", "buffers",
                                        "gradients", "optimizer",  "activations",
                                        "backward",  "update",     "distributed"};
constexpr uint32_t kMaxModuleDepth = 32;
constexpr int64_t kRestateEveryNs = 1000000000;

struct Tensor {
    uint64_t key;  // its address
    uint64_t bytes;
    const char* line;
    const char* module;
    int16_t device;
    Holder holder;
};

// It guards all below, and is taken before the tape's lock.
Mutex mutex;
bool is_tracking;
HashTable<Tensor> live;
uint64_t totals[1 + kMaxGpus];  // the host's, and then each GPU's
bool is_used[1 + kMaxGpus];
uint64_t events;  // counts those that are not written too, so a reader sees where some are missing

uint32_t restated_window;  // 0 while the tape lacks some event
uint64_t restated_after_events;
int64_t restated_ns;

uint32_t backward_passes;
const char* backward_line;

__thread uint32_t own_backward_passes;
__thread uint32_t module_depth;
__thread const char* modules[kMaxModuleDepth];

class Tracking {
  public:
    Tracking() : job_errno_(errno), locked_(mutex) {}
    ~Tracking() { errno = job_errno_; }
    explicit operator bool() const { return is_tracking; }

  private:
    int job_errno_;
    Locked locked_;
};

uint64_t& total_of(int device) { return totals[device - kHost]; }

void write(const Recording& log, TensorAction action, const Tensor& tensor) {
    const auto describe = [&tensor](Text& text) {
        add_kind_and_name(text, kHolderNames[size_t(tensor.holder)], tensor.line ?: "");
        text.next_field().add(tensor.module ?: "").add("\0\0\0\0", 4);
        if (tensor.device != kHost) text.add_signed(tensor.device);
    };
    const uint64_t rest = uint64_t(uint16_t(tensor.device)) << 8 | uint64_t(tensor.holder);
    const uint64_t hash =
        hash_word(hash_word(rest << 40, uintptr_t(tensor.line)), uintptr_t(tensor.module));
    Values values;
    values.add(ValueType::bytes, tensor.bytes);
    values.add(ValueType::sequence, events++);
    if (!log->add_tensor(make_label(hash, describe), action, tensor.key, values)) {
        restated_window = 0;
    }
}

// A tape that begins at a window, or drops its oldest events, must still say what is alive.
RANKTAPE_RARE void restate(const Recording& log, int64_t now_ns) {
    restated_window = window::latest();
    live.for_each([&log](const Tensor& tensor) { write(log, TensorAction::alive, tensor); });
    for (int device = kHost; device < kMaxGpus; ++device) {
        if (!is_used[device - kHost]) continue;
        const Tensor all{0, total_of(device), nullptr, nullptr, int16_t(device), Holder::other};
        write(log, TensorAction::total, all);
    }
    restated_after_events = events;
    restated_ns = now_ns;
}

void restate_next() {
    restated_window = 0;
    restated_ns = 0;
}

// Comes before the change itself. Restating at most doubles the events of a whole tape.
void record(TensorAction action, const Tensor& tensor) {
    Recording log;
    if (!log || tape::stopped()) {
        ++events;
        restated_window = 0;
        return;
    }
    const int64_t now_ns = clock_ns(CLOCK_MONOTONIC_COARSE);
    const bool is_due =
        now_ns - restated_ns >= kRestateEveryNs && events - restated_after_events >= live.size();
    // After a failed write, the tape may have no room for some time.
    const bool is_behind = restated_window != window::latest() && now_ns != restated_ns;
    if (is_due || is_behind) restate(log, now_ns);
    write(log, action, tensor);
}

Tensor new_tensor(int device, uint64_t address, uint64_t bytes) {
    const CallSite site = current_call_site();
    Tensor tensor{address, bytes, site.line, nullptr, int16_t(device), site.holder};
    if (site.holder != Holder::other) return tensor;
    if (module_depth) {
        tensor.holder = Holder::activations;
        tensor.module =
            modules[(module_depth < kMaxModuleDepth ? module_depth : kMaxModuleDepth) - 1];
    } else if (device == kHost ? own_backward_passes : backward_passes) {
        // A GPU's backward pass runs on a thread of autograd's, which has no frames.
        tensor.holder = Holder::backward;
        if (!tensor.line) tensor.line = backward_line;
    }
    return tensor;
}

void forget(uint64_t address) {
    Tensor* tensor = live.find(address);
    if (!tensor) return;
    record(TensorAction::free, *tensor);
    total_of(tensor->device) -= tensor->bytes;
    live.remove(tensor);
}

void lock_for_fork() { pthread_mutex_lock(&mutex.raw); }
void unlock_in_parent() { pthread_mutex_unlock(&mutex.raw); }
void unlock_in_child() {
    restate_next();
    backward_passes = own_backward_passes;
    pthread_mutex_unlock(&mutex.raw);
}

}  // namespace

void note_allocation(int device, uint64_t address, uint64_t bytes) {
    Tracking tracking;
    if (!tracking) return;
    forget(address);  // it was freed where that is not seen
    if (!is_used[device - kHost]) {
        is_used[device - kHost] = true;
        restate_next();
    }
    const Tensor tensor = new_tensor(device, address, bytes);
    record(TensorAction::allocate, tensor);
    if (live.add(tensor)) {
        total_of(device) += bytes;
    } else {
        is_tracking = false;
        tape::write_diagnostic("memory_not_tracked", "no memory was left to keep the tensors in");
    }
}

void note_free(uint64_t address) {
    if (Tracking tracking; tracking) forget(address);
}

void note_refusal(int device, uint64_t bytes) {
    if (Tracking tracking; tracking) record(TensorAction::refuse, new_tensor(device, 0, bytes));
}

void enter_module(const char* label) {
    if (!__atomic_load_n(&is_tracking, __ATOMIC_RELAXED)) return;
    Tracking tracking;
    const char* path = label + strlen(label) + 1;
    if (module_depth < kMaxModuleDepth) {
        modules[module_depth] = interned(path, strcspn(path, "\xff"));
    }
    ++module_depth;
}

void leave_module() {
    if (__atomic_load_n(&is_tracking, __ATOMIC_RELAXED) && module_depth) --module_depth;
}

}  // namespace ranktape::tensors

using namespace ranktape;
using namespace ranktape::tensors;

// Call it once. False if the job could not be kept safe across a fork.
RANKTAPE_EXPORT int ranktape_tensors_start() {
    const bool is_safe = !pthread_atfork(lock_for_fork, unlock_in_parent, unlock_in_child);
    __atomic_store_n(&is_tracking, is_safe, __ATOMIC_RELAXED);
    return is_safe;
}

// Before Python frees the frames of threads that still run, and all the job's tensors.
RANKTAPE_EXPORT void ranktape_tensors_stop() {
    Tracking tracking;
    __atomic_store_n(&is_tracking, false, __ATOMIC_RELAXED);
}

RANKTAPE_EXPORT int ranktape_tensors_read_frames(const FrameLayout* layout) {
    Tracking tracking;
    return read_frames_with(layout);
}

RANKTAPE_EXPORT void ranktape_tensors_add_file_kind(const char* text, int kind) {
    Tracking tracking;
    add_file_kind(text, FileKind(kind));
}

// For the self-tests: the caller's line, the bytes that are alive, and the number of events.
RANKTAPE_EXPORT const char* ranktape_tensors_line() {
    Tracking tracking;
    return current_call_site().line;
}

RANKTAPE_EXPORT uint64_t ranktape_tensors_total(int device) {
    Tracking tracking;
    return device >= kHost && device < kMaxGpus ? total_of(device) : 0;
}

RANKTAPE_EXPORT uint64_t ranktape_tensors_events() {
    Tracking tracking;
    return events;
}

// Says who holds the tensors at these addresses.
RANKTAPE_EXPORT void ranktape_tensors_assign(int holder, const uint64_t* addresses, size_t count) {
    Tracking tracking;
    for (size_t i = 0; tracking && i < count; ++i) {
        Tensor* tensor = live.find(addresses[i]);
        if (!tensor || tensor->holder == Holder(holder)) continue;
        tensor->holder = Holder(holder);
        tensor->module = nullptr;
        record(TensorAction::alive, *tensor);
    }
}

RANKTAPE_EXPORT void ranktape_tensors_enter_backward() {
    Tracking tracking;
    ++own_backward_passes;
    if (!backward_passes++ && tracking) backward_line = current_call_site().line;
}

// Gives the number of backward passes that are still under way.
RANKTAPE_EXPORT uint32_t ranktape_tensors_leave_backward() {
    Tracking tracking;
    --own_backward_passes;
    return --backward_passes;
}
