// libranktape-mpi.so: preloaded, it stands in front of MPI's C interface.
#include <stdlib.h>

#include "preload/mpi_calls.h"
#include "preload/mpi_library.h"

namespace ranktape::mpi {
namespace {

constexpr int kUnknownError = 16;

// Every function gets twelve words, the most that any has. Those past its own are never used.
struct Arguments {
    Word at[12];
    Word operator[](int index) const { return at[index]; }
};
#define PARAMETERS \
    (Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i, Word j, Word k, Word l)

struct Real {
    const char* name;
    const void* caller;
    void** cached;

    int operator()(const Arguments& it) const {
        void* function = __atomic_load_n(cached, __ATOMIC_RELAXED);
        if (!function) __atomic_store_n(cached, function = find(name, caller), __ATOMIC_RELAXED);
        if (!function) return kUnknownError;
        return reinterpret_cast<int(*) PARAMETERS>(function)(
            it[0], it[1], it[2], it[3], it[4], it[5], it[6], it[7], it[8], it[9], it[10], it[11]);
    }
};

// The places of a call's arguments. A request, if it has one, follows the communicator.
struct Shape {
    const char* name;
    int communicator;
    int count = -1;  // of this rank's share; its type follows it
    int peer = -1;
    int buffer = -1;       // if this is MPI_IN_PLACE, then
    int other_count = -1;  // the share is here
    bool for_each_rank = false;
};

uint64_t share_in_bytes(const Shape& shape, const Arguments& it, const Communicator& group) {
    const int count =
        shape.buffer >= 0 && is_in_place(it[shape.buffer]) ? shape.other_count : shape.count;
    if (count < 0) return 0;
    return size_in_bytes(it[count], it[count + 1]) * uint64_t(shape.for_each_rank ? group.size : 1);
}

MpiCall describe(const char* function, const Shape& shape, const Arguments& it,
                 bool returns_at_once) {
    const bool sends = !__builtin_strcmp(shape.name, "send"),
               receives = !__builtin_strcmp(shape.name, "recv");
    MpiCall call{function,       sends || receives ? "p2p" : "collectives", nullptr, "", 0, 0, -1,
                 returns_at_once};
    Communicator* group = communicator(it[shape.communicator]);
    if (!group) return call;
    const int peer = shape.peer < 0 ? -1 : int(it[shape.peer]);
    const bool has_peer = peer >= 0 && peer < group->size;
    if ((sends || receives) && !has_peer && !(receives && is_any_source(peer))) return call;
    const int counter = !sends && !receives ? 0 : has_peer ? 2 + 2 * peer + receives : 1;
    call.collective = shape.name;
    call.group = group->name;
    call.sequence = __atomic_fetch_add(&group->counts[counter], 1, __ATOMIC_RELAXED);
    call.bytes = share_in_bytes(shape, it, *group);
    call.peer = has_peer ? group->members[peer] : -1;
    return call;
}

int move_data(const Real& real, const Arguments& it, const Shape& shape, bool returns_at_once) {
    const MpiCall call = describe(real.name, shape, it, returns_at_once);
    const uint64_t range_id = ranktape_enter_mpi(&call);
    const int result = real(it);
    ranktape_leave_mpi(&call);
    if (range_id && result) ranktape_end_range(range_id);
    if (range_id && !result) add_request(handle_at(it[shape.communicator + 1], 0), range_id);
    return result;
}

int send_and_receive(const Real& real, const Arguments& it) {
    const MpiCall sending = describe(real.name, {"send", 10, 1, 3}, it, false);
    const MpiCall receiving = describe(nullptr, {"recv", 10, 6, 8}, it, false);
    ranktape_enter_mpi(&sending);
    ranktape_enter_mpi(&receiving);
    const int result = real(it);
    ranktape_leave_mpi(&receiving);
    ranktape_leave_mpi(&sending);
    return result;
}

int timed(const Real& real, const Arguments& it, const char* family) {
    const MpiCall call{real.name, family, nullptr, "", 0, 0, -1, false};
    ranktape_enter_mpi(&call);
    const int result = real(it);
    ranktape_leave_mpi(&call);
    return result;
}

// MPI clears the handle of each request that completes. Tests are polls, and are not timed.
int complete(const Real& real, const Arguments& it, bool is_array, bool waits) {
    const int count = is_array ? int(it[0]) : 1;
    const Word array = it[is_array];
    auto* before =
        count > 0 && array ? static_cast<Word*>(malloc(size_t(count) * sizeof(Word))) : nullptr;
    for (int i = 0; before && i < count; ++i) before[i] = handle_at(array, i);
    const int result = waits ? timed(real, it, "start-wait") : real(it);
    for (int i = 0; before && i < count; ++i) {
        if (handle_at(array, i) != before[i]) ranktape_end_range(take_request(before[i]));
    }
    free(before);
    return result;
}

int make_communicator(const Real& real, const Arguments& it, int made) {
    const int result = timed(real, it, "other");
    if (!result) communicator(handle_at(it[made], 0));
    return result;
}

int free_communicator(const Real& real, const Arguments& it) {
    if (it[0]) forget_communicator(handle_at(it[0], 0));
    return real(it);
}

}  // namespace

#define WRAP(function, ...)                                                      \
    RANKTAPE_STAND_IN(MPI_##function, PARAMETERS) {                              \
        static void* cached;                                                     \
        const Real real{"MPI_" #function, __builtin_return_address(0), &cached}; \
        const Arguments it{{a, b, c, d, e, f, g, h, i, j, k, l}};                \
        return is_recorded(real.caller) ? __VA_ARGS__ : real(it);                \
    }
#define MOVES(blocking, nonblocking, ...)                     \
    WRAP(blocking, move_data(real, it, {__VA_ARGS__}, false)) \
    WRAP(nonblocking, move_data(real, it, {__VA_ARGS__}, true))

// clang-format off
MOVES(Barrier, Ibarrier, "barrier", 0)
MOVES(Bcast, Ibcast, "broadcast", 4, 1, 3)
MOVES(Allreduce, Iallreduce, "all_reduce", 5, 2)
MOVES(Reduce, Ireduce, "reduce", 6, 2, 5)
MOVES(Allgather, Iallgather, "all_gather", 6, 1, -1, 0, 4)
MOVES(Allgatherv, Iallgatherv, "all_gather", 7, 1, -1, 0)
MOVES(Gather, Igather, "gather", 7, 1, 6, 0, 4)
MOVES(Gatherv, Igatherv, "gather", 8, 1, 7, 0)
MOVES(Scatter, Iscatter, "scatter", 7, 4, 6, 3, 1)
MOVES(Scatterv, Iscatterv, "scatter", 8, 5, 7, 4)
MOVES(Alltoall, Ialltoall, "all_to_all", 6, 1, -1, 0, 4, true)
MOVES(Alltoallv, Ialltoallv, "all_to_all", 8)
MOVES(Reduce_scatter, Ireduce_scatter, "reduce_scatter", 5)
MOVES(Reduce_scatter_block, Ireduce_scatter_block, "reduce_scatter", 5, 2)
MOVES(Scan, Iscan, "scan", 5, 2)
MOVES(Exscan, Iexscan, "scan", 5, 2)
MOVES(Send, Isend, "send", 5, 1, 3)
MOVES(Ssend, Issend, "send", 5, 1, 3)
MOVES(Bsend, Ibsend, "send", 5, 1, 3)
MOVES(Rsend, Irsend, "send", 5, 1, 3)
MOVES(Recv, Irecv, "recv", 5, 1, 3)
WRAP(Sendrecv, send_and_receive(real, it))

WRAP(Wait, complete(real, it, false, true))
WRAP(Waitall, complete(real, it, true, true))
WRAP(Waitany, complete(real, it, true, true))
WRAP(Waitsome, complete(real, it, true, true))
WRAP(Test, complete(real, it, false, false))
WRAP(Testall, complete(real, it, true, false))
WRAP(Testany, complete(real, it, true, false))
WRAP(Testsome, complete(real, it, true, false))
WRAP(Request_free, complete(real, it, false, false))

WRAP(Init, timed(real, it, "other"))
WRAP(Init_thread, timed(real, it, "other"))
WRAP(Finalize, timed(real, it, "other"))
WRAP(Probe, timed(real, it, "p2p"))
WRAP(Mprobe, timed(real, it, "p2p"))
WRAP(Mrecv, timed(real, it, "p2p"))
WRAP(Comm_dup, make_communicator(real, it, 1))
WRAP(Comm_create, make_communicator(real, it, 2))
WRAP(Comm_create_group, make_communicator(real, it, 3))
WRAP(Comm_split, make_communicator(real, it, 3))
WRAP(Comm_split_type, make_communicator(real, it, 4))
WRAP(Cart_create, make_communicator(real, it, 5))
WRAP(Cart_sub, make_communicator(real, it, 2))
WRAP(Comm_free, free_communicator(real, it))
// clang-format on

}  // namespace ranktape::mpi
