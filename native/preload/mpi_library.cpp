#include "preload/mpi_library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/hash.h"
#include "base/mutex.h"
#include "preload/mpi_calls.h"

namespace ranktape::mpi {
namespace {

constexpr Word kMpichWorld = 0x44000000;
constexpr size_t kRequestBuckets = 4096;

enum Family { kUnasked, kOpenMpi, kMpich, kNotRecorded };

struct Request {
    Request* next;
    Word handle;
    uint64_t range_id;
};

Mutex mutex;
Family family;
Word world, null_communicator, null_type;
Communicator* communicators;
Request* requests[kRequestBuckets];

struct {
    int (*Type_size)(Word, int*);
    int (*Comm_rank)(Word, int*);
    int (*Comm_test_inter)(Word, int*);
    int (*Comm_group)(Word, Word*);
    int (*Comm_remote_group)(Word, Word*);
    int (*Group_size)(Word, int*);
    int (*Group_translate_ranks)(Word, int, const int*, Word, int*);
    int (*Group_free)(Word*);
} pmpi;

Word as_handle(Word word) { return family == kMpich ? Word(int(word)) : word; }

Family identify(const void* caller) {
    bool is_whole = ranktape_start_mpi();
#define BIND(name)                                                                          \
    is_whole &=                                                                             \
        (pmpi.name = reinterpret_cast<decltype(pmpi.name)>(find("PMPI_" #name, caller))) != \
        nullptr;
    BIND(Type_size)
    BIND(Comm_rank)
    BIND(Comm_test_inter)
    BIND(Comm_group)
    BIND(Comm_remote_group)
    BIND(Group_size)
    BIND(Group_translate_ranks)
    BIND(Group_free)
#undef BIND
    // A program has its own copy of a variable that it names, so that one is looked for first.
    const auto address = [caller](const char* name) {
        void* found = dlsym(RTLD_DEFAULT, name);
        return reinterpret_cast<Word>(found ? found : find(name, caller));
    };
    if (!is_whole) return kNotRecorded;
    if ((world = address("ompi_mpi_comm_world"))) {
        null_communicator = address("ompi_mpi_comm_null");
        null_type = address("ompi_mpi_datatype_null");
        return kOpenMpi;
    }
    world = kMpichWorld, null_communicator = 0x04000000, null_type = 0x0c000000;
    if (address("MPIR_F_MPI_IN_PLACE") || address("MPIR_Dup_fn")) return kMpich;
    const char fact[] = "diagnostic\0code=mpi_unknown";
    ranktape_fact(fact, sizeof fact - 1);
    return kNotRecorded;
}

// The ranks in the world of a group's members, which the caller frees.
int* members_of(int (*group_of)(Word, Word*), Word handle, int& size) {
    Word group = 0, everyone = 0;
    if (group_of(handle, &group) || pmpi.Comm_group(world, &everyone)) return nullptr;
    pmpi.Group_size(group, &size);
    auto* ranks = static_cast<int*>(calloc(2 * size_t(size) + 1, sizeof(int)));
    for (int i = 0; ranks && i < size; ++i) ranks[size + i] = i;
    if (ranks) pmpi.Group_translate_ranks(group, size, ranks + size, everyone, ranks);
    pmpi.Group_free(&group);
    pmpi.Group_free(&everyone);
    return ranks;
}

uint64_t hash_members(const int* members, int size) {
    return members
               ? hash_bytes(0, reinterpret_cast<const char*>(members), size_t(size) * sizeof(int))
               : 0;
}

void write_group(const Communicator& it) {
    char* fact = nullptr;
    size_t size = 0;
    FILE* text = open_memstream(&fact, &size);
    if (!text) return;
    fprintf(text, "group%cname=%s%csize=%d%cranks=", 0, it.name, 0, it.size, 0);
    for (int first = 0, last; first < it.size; first = last + 1) {
        for (last = first; last + 1 < it.size && it.members[last + 1] == it.members[last] + 1;)
            ++last;
        fprintf(text, "%s%d-%d", first ? "," : "", it.members[first], it.members[last]);
    }
    fclose(text);
    ranktape_fact(fact, size);
    free(fact);
}

Communicator* describe(Word handle) {
    Communicator it{};
    int is_inter = 0;
    if (pmpi.Comm_test_inter(handle, &is_inter) || pmpi.Comm_rank(handle, &it.own_rank))
        return nullptr;
    it.members = members_of(pmpi.Comm_group, handle, it.size);
    it.members_hash = hash_members(it.members, it.size);
    if (is_inter) {
        free(it.members);
        it.members = members_of(pmpi.Comm_remote_group, handle, it.size);
        it.members_hash += hash_members(it.members, it.size);
    }
    it.counts = static_cast<uint64_t*>(calloc(2 + 2 * size_t(it.size), sizeof(uint64_t)));
    auto* kept = it.members && it.counts ? static_cast<Communicator*>(malloc(sizeof it)) : nullptr;
    if (!kept) return free(it.members), free(it.counts), nullptr;
    it.handle = handle;
    *kept = it;
    return kept;
}

Communicator* known(Word handle) {
    Communicator* it = communicators;
    while (it && it->handle != handle) it = it->next;
    return it;
}

Request*& bucket_of(Word handle) {
    return requests[hash_word(0, uint64_t(handle)) % kRequestBuckets];
}

}  // namespace

void* find(const char* name, const void* caller) {
    void* found = dlsym(RTLD_NEXT, name);
    // Its own symbol would lead back here, so a private library is asked for the PMPI_ twin.
    char twin[64];
    snprintf(twin, sizeof twin, "%s%s", strncmp(name, "MPI_", 4) ? "" : "P", name);
    Dl_info calling{};
    dladdr(caller, &calling);
    const char* const libraries[] = {calling.dli_fname, "libmpi.so.40", "libmpi.so.12",
                                     "libmpi.so"};
    for (const char* library : libraries) {
        void* handle = found || !library ? nullptr : dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
        if (handle) found = dlsym(handle, twin);
    }
    dlerror();
    return found;
}

bool is_recorded(const void* caller) {
    Family found = __atomic_load_n(&family, __ATOMIC_ACQUIRE);
    if (found == kUnasked) {
        Locked locked(mutex);
        found = family == kUnasked ? identify(caller) : family;
        __atomic_store_n(&family, found, __ATOMIC_RELEASE);
    }
    return found != kNotRecorded;
}

Word handle_at(Word array, Word index) {
    return family == kMpich ? reinterpret_cast<const int*>(array)[index]
                            : reinterpret_cast<const Word*>(array)[index];
}

bool is_in_place(Word buffer) { return buffer == (family == kMpich ? -1 : 1); }

bool is_any_source(int peer) { return peer == (family == kMpich ? -2 : -1); }

uint64_t size_in_bytes(Word count, Word type) {
    int size = 0;
    if (int(count) <= 0 || !as_handle(type) || as_handle(type) == null_type) return 0;
    return pmpi.Type_size(type, &size) == 0 && size > 0 ? uint64_t(int(count)) * uint64_t(size) : 0;
}

Communicator* communicator(Word word) {
    const Word handle = as_handle(word);
    if (!handle || handle == null_communicator) return nullptr;
    Locked locked(mutex);
    if (Communicator* it = known(handle)) return it;
    Communicator* it = describe(handle);
    if (!it) return nullptr;
    int alike = 0;
    for (const Communicator* other = communicators; other; other = other->next) {
        alike += other->members_hash == it->members_hash && other->handle != world;
    }
    snprintf(it->name, sizeof it->name, handle == world ? "mpi:world" : "mpi:%08x.%d",
             uint32_t(it->members_hash), alike);
    it->next = communicators;
    write_group(*(communicators = it));
    return it;
}

// It stays in the list, where it counts towards the next one's number.
void forget_communicator(Word word) {
    Locked locked(mutex);
    if (Communicator* it = known(as_handle(word))) {
        free(it->members);
        free(it->counts);
        it->handle = 0;
    }
}

void add_request(Word handle, uint64_t range_id) {
    auto* request = static_cast<Request*>(malloc(sizeof(Request)));
    if (!request) return;
    Locked locked(mutex);
    *request = {bucket_of(handle), handle, range_id};
    bucket_of(handle) = request;
}

uint64_t take_request(Word handle) {
    Locked locked(mutex);
    for (Request** link = &bucket_of(handle); *link; link = &(*link)->next) {
        Request* request = *link;
        if (request->handle != handle) continue;
        const uint64_t range_id = request->range_id;
        *link = request->next;
        free(request);
        return range_id;
    }
    return 0;
}

}  // namespace ranktape::mpi
