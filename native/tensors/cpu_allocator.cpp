// Wraps c10's default CPU allocator, which sees every thread and is apart from torch.profiler.
//
// The allocator gets a copy of its own virtual table with two entries replaced. So it keeps its
// address and type, which PyTorch compares, and the job may still set an allocator of its own.
#include <dlfcn.h>
#include <string.h>

#include "base/attributes.h"
#include "tensors/tracker.h"

namespace ranktape::tensors {
namespace {

using Deleter = void (*)(void*);

// c10::DataPtr. Its destructor makes it travel through memory, like that one.
struct DataPtr {
    void* data;
    Deleter deleter;
    void* context;
    uint64_t device;
    ~DataPtr() {}
};

struct Allocator {
    void* const* virtuals;
};

constexpr size_t kHeaderEntries = 2;  // before the first function: an offset, and the type
constexpr size_t kEntries = 16;       // more than any version has
constexpr size_t kAllocate = 2;       // after two destructors

void* table[kHeaderEntries + kEntries];
Allocator* wrapped;
DataPtr (*original_allocate)(Allocator*, size_t);
Deleter original_deleter;

// The free is noted first, since another thread may get the address at once.
void free_tracked(void* data) {
    note_free(uintptr_t(data));
    original_deleter(data);
}

// PyTorch's exceptions pass through this function, which holds nothing meanwhile.
DataPtr allocate_tracked(Allocator* self, size_t bytes) {
    DataPtr pointer = original_allocate(self, bytes);
    if (pointer.data && pointer.deleter == original_deleter) {
        pointer.deleter = free_tracked;
        note_allocation(kHost, uintptr_t(pointer.data), bytes);
    }
    return pointer;
}

// What `raw_deallocate` calls on the result of `raw_allocate`.
Deleter raw_deleter(const Allocator*) { return free_tracked; }

}  // namespace
}  // namespace ranktape::tensors

using namespace ranktape::tensors;

// Returns null, or why the allocator is left as it is.
RANKTAPE_EXPORT const char* ranktape_tensors_wrap_cpu(const char* extension_path) {
    void* library = dlopen(extension_path, RTLD_LAZY | RTLD_NOLOAD);
    if (!library || wrapped) return "cannot find PyTorch's library";
    const auto current = reinterpret_cast<Allocator* (*)()>(  //
        dlsym(library, "_ZN3c1015GetCPUAllocatorEv"));
    const auto* known = static_cast<void**>(dlsym(library, "_ZTVN3c1019DefaultCPUAllocatorE"));
    if (!current || !known) return "cannot find c10's allocator";
    Allocator* allocator = current();
    void* const* virtuals = allocator->virtuals;
    if (virtuals != known + kHeaderEntries) return "the job has an allocator of its own";

    // From 2.3, `is_simple_data_ptr` stands between `allocate` and `raw_deleter`.
    void* between = dlsym(library, "_ZNK3c109Allocator18is_simple_data_ptrERKNS_7DataPtrE");
    if (between && virtuals[kAllocate + 1] != between) return "c10's allocator has another layout";
    const size_t deleter_entry = kAllocate + (between ? 2 : 1);
    original_allocate = reinterpret_cast<decltype(original_allocate)>(virtuals[kAllocate]);
    original_deleter =
        reinterpret_cast<Deleter (*)(Allocator*)>(virtuals[deleter_entry])(allocator);
    const DataPtr trial = original_allocate(allocator, 1);
    if (!trial.data || trial.context != trial.data || trial.deleter != original_deleter) {
        return "c10's pointers have another layout";
    }
    original_deleter(trial.data);

    memcpy(table, known, sizeof table);
    table[kHeaderEntries + kAllocate] = reinterpret_cast<void*>(allocate_tracked);
    table[kHeaderEntries + deleter_entry] = reinterpret_cast<void*>(raw_deleter);
    wrapped = allocator;
    __atomic_store_n(&allocator->virtuals, table + kHeaderEntries, __ATOMIC_RELEASE);
    return nullptr;
}
