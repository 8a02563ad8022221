// Follows PyTorch's caching allocator through a trace tracker. It takes any number of those, and
// they are apart from the job's own memory history.
#include <dlfcn.h>
#include <string.h>

#include "base/attributes.h"
#include "tensors/tracker.h"

namespace ranktape::tensors {
namespace {

// The start of c10's TraceEntry. The agent compares the sum of the sizes with PyTorch's own.
struct TraceEntry {
    enum Action : int32_t { kAllocate = 0, kFreeCompleted = 2, kOutOfMemory = 8 } action;
    int8_t device;
    uint64_t address;
    void* context[2];
    void* stream;
    uint64_t bytes;
};

// libstdc++'s std::function, for a function with no state.
struct Function {
    void* state[2];
    bool (*manage)(void* to, const void* from, int operation);
    void (*invoke)(const void* state, const TraceEntry& entry);
};

constexpr int kMostVirtuals = 128;
constexpr int kHeaderEntries = 2;

bool is_following;

// Nothing is to be copied or destroyed. The first two operations ask for a type and a target.
bool manage(void* to, const void*, int operation) {
    if (operation < 2) *static_cast<void**>(to) = nullptr;
    return false;
}

// It runs under the allocator's lock.
void on_entry(const void*, const TraceEntry& entry) {
    if (!__atomic_load_n(&is_following, __ATOMIC_RELAXED) || entry.device < 0) return;
    if (entry.action == TraceEntry::kAllocate && entry.address) {
        note_allocation(entry.device, entry.address, entry.bytes);
    } else if (entry.action == TraceEntry::kFreeCompleted) {
        note_free(entry.address);
    } else if (entry.action == TraceEntry::kOutOfMemory) {
        note_refusal(entry.device, entry.bytes);
    }
}

// The method's place differs between versions, and the caching allocator's symbols are hidden.
// The pluggable allocator has the same base class, and exports its own.
int entry_of_attach(void* library) {
    const auto* table = static_cast<void**>(
        dlsym(library, "_ZTVN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocatorE"));
    for (int entry = 0; table && entry < kMostVirtuals; ++entry) {
        void* function = table[kHeaderEntries + entry];
        Dl_info found;
        if (!dladdr(function, &found)) break;  // the table has ended
        if (found.dli_saddr == function && found.dli_sname &&
            strstr(found.dli_sname, "27attachAllocatorTraceTrackerESt8function")) {
            return entry;
        }
    }
    return -1;
}

}  // namespace
}  // namespace ranktape::tensors

using namespace ranktape::tensors;

// CUDA must be initialised, and the allocator be the native one: the others throw. Returns null, or
// why it is not followed.
RANKTAPE_EXPORT const char* ranktape_tensors_follow_cuda(const char* extension_path) {
    void* library = dlopen(extension_path, RTLD_LAZY | RTLD_NOLOAD);
    void* current =
        library ? dlsym(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE") : nullptr;
    void* allocator = current ? *static_cast<void**>(current) : nullptr;
    if (!allocator) return "cannot find CUDA's caching allocator";
    const int entry = entry_of_attach(library);
    if (entry < 0) return "CUDA's caching allocator takes no trace tracker";
    using Attach = void (*)(void* self, Function* tracker);
    Function tracker{{}, manage, on_entry};
    __atomic_store_n(&is_following, true, __ATOMIC_RELAXED);
    (*static_cast<Attach**>(allocator))[entry](allocator, &tracker);
    return nullptr;
}

// A tracker cannot be detached.
RANKTAPE_EXPORT void ranktape_tensors_ignore_cuda() {
    __atomic_store_n(&is_following, false, __ATOMIC_RELAXED);
}
