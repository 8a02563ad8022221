// Times tf.data's GetNext, which a graph calls with no Python in between. TensorFlow's library
// calls it through its own global offset table, so one entry there is replaced.
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "base/attributes.h"
#include "monitor/history.h"
#include "python/agent_label.h"
#include "python/framework_calls.h"
#include "tape/recording.h"

namespace ranktape {
namespace {

#if defined(__x86_64__)

// IteratorResource::GetNext(OpKernelContext*, std::vector<Tensor>*, bool*). Its status comes back
// in a register or through a hidden first argument, by the compiler. Five words pass on both.
constexpr char kGetNext[] =
    "_ZN10tensorflow4data16IteratorResource7GetNextEPNS_15OpKernelContextEPSt6vectorINS_"
    "6TensorESaIS5_EEPb";
using GetNext = void* (*)(void*, void*, void*, void*, void*);

GetNext original;
void* (*python_thread_state)();

// On a thread of Python's it is an ordinary wait for data, which counts if that is the loop's.
// TensorFlow's own threads call it only for a graph, which holds the loop up.
void* timed_get_next(void* first, void* second, void* third, void* fourth, void* fifth) {
    const bool is_in_graph = !python_thread_state() || python::framework_calls::is_on_this_thread();
    const char* label = is_in_graph ? "data\0IteratorGetNext\0TensorFlow\0graph\xff"
                                    : "data\0IteratorGetNext\0TensorFlow\xff";
    uint64_t id = 0;
    if (Recording log; log) id = log->start(AgentLabel(label), Values());
    is_in_graph ? python::framework_calls::begin_own_work(true) : history::begin_range(label, id);
    void* status = original(first, second, third, fourth, fifth);
    is_in_graph ? python::framework_calls::end_own_work(true) : history::end_range(id);
    if (Recording log; log) log->end(id, Values());
    return status;
}

struct Library {
    ElfW(Addr) base;
    const ElfW(Phdr) * headers;
    size_t header_count;
    const char* path;
};

int find_library(dl_phdr_info* info, size_t, void* found) {
    if (!strstr(info->dlpi_name, "/libtensorflow_cc.so")) return 0;
    *static_cast<Library*>(found) = {info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum,
                                     info->dlpi_name};
    return 1;
}

// Null unless the library has such an entry, and may write to it.
GetNext* entry_of(const Library& library, GetNext function) {
    ElfW(Addr) tags[DT_NUM] = {}, read_only = 0, read_only_end = 0;
    for (const auto* it = library.headers; it < library.headers + library.header_count; ++it) {
        if (it->p_type == PT_GNU_RELRO) read_only_end = (read_only = it->p_vaddr) + it->p_memsz;
        if (it->p_type != PT_DYNAMIC) continue;
        for (auto* tag = reinterpret_cast<ElfW(Dyn)*>(library.base + it->p_vaddr); tag->d_tag;
             ++tag) {
            if (tag->d_tag < DT_NUM) tags[tag->d_tag] = tag->d_un.d_ptr;
        }
    }
    // glibc has made these addresses absolute, and another loader may not have.
    if (tags[DT_JMPREL] < library.base || tags[DT_SYMTAB] < library.base) return nullptr;
    const auto* relocations = reinterpret_cast<const ElfW(Rela)*>(tags[DT_JMPREL]);
    const auto* symbols = reinterpret_cast<const ElfW(Sym)*>(tags[DT_SYMTAB]);
    for (size_t place = 0; place < tags[DT_PLTRELSZ] / sizeof(ElfW(Rela)); ++place) {
        const ElfW(Rela) & it = relocations[place];
        const ElfW(Addr) address = library.base + symbols[ELF64_R_SYM(it.r_info)].st_value;
        if (address != reinterpret_cast<ElfW(Addr)>(function)) continue;
        const bool is_writable = it.r_offset < read_only || it.r_offset >= read_only_end;
        return is_writable ? reinterpret_cast<GetNext*>(library.base + it.r_offset) : nullptr;
    }
    return nullptr;
}

bool time_get_next() {
    Library library{};
    if (original || !dl_iterate_phdr(find_library, &library)) return original;
    python_thread_state =
        reinterpret_cast<void* (*)()>(dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState"));
    void* handle = dlopen(library.path, RTLD_LAZY | RTLD_NOLOAD);
    const auto function = reinterpret_cast<GetNext>(handle ? dlsym(handle, kGetNext) : nullptr);
    GetNext* entry = function && python_thread_state ? entry_of(library, function) : nullptr;
    if (!entry) return false;
    original = function;
    __atomic_store_n(entry, &timed_get_next, __ATOMIC_RELEASE);
    return true;
}

#else

bool time_get_next() { return false; }

#endif

}  // namespace
}  // namespace ranktape

// Gives 0 if this build of TensorFlow does not allow it.
RANKTAPE_EXPORT int ranktape_time_tf_data() { return ranktape::time_get_next(); }
