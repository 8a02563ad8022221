#include "monitor/history.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/mutex.h"
#include "control/window.h"
#include "monitor/sampled.h"
#include "process/destination.h"
#include "process/settings.h"
#include "tape/clock.h"
#include "tape/tape.h"
#include "tape/tape_file.h"

namespace ranktape::history {

double overhead_s;

namespace {

constexpr uint32_t kMostOpenRanges = 16;
constexpr int kModeField = 7;  // see tape/label.h
constexpr const char* kKinds[] = {"checkpoint", "evaluation", "compile", "gc",
                                  "data",       "backward",   "forward", "optimizer"};

// It guards all below. Unlike the tape's lock it makes no system call, and no handler takes it.
Mutex mutex;

struct State {
    pthread_t loop_thread;  // 0 until a step has ended
    int64_t step_began_ns, counted_ns;
    double times_ns[2][kPhases];
    uint32_t depths[kPhases];
    struct {
        uint64_t id;
        Phase phase;
    } open[kMostOpenRanges];
    uint32_t open_count, module_depth;
    Phase module_phase;
    uint32_t under_way, steps_seen, calls;
    int32_t peer_sum;
    int32_t fetches;
    bool is_in_call, is_one_call;
    bool has_update, has_failed, ran_out_of_memory;
    GpuTimes gpu;
    Memory memory;
    uint32_t file_generation;
} state;

int32_t own_rank = -1, own_world_size;
TapeFile file;

bool is_on() { return settings().is_monitored; }

// A loader's prefetching thread holds no step up.
bool is_in_loop() { return !state.loop_thread || state.loop_thread == pthread_self(); }

int64_t count_time(const Locked&) {
    const int64_t now_ns = clock_ns(CLOCK_MONOTONIC);
    if (!state.counted_ns) state.step_began_ns = state.counted_ns = now_ns;
    uint32_t phase = 0;
    while (phase < kOther && !state.depths[phase]) ++phase;
    if (state.is_in_call)
        phase = state.depths[kCompile] ? kCompile : state.fetches > 0 ? kData : kOther;
    state.times_ns[state.under_way > 0][phase] += double(now_ns - state.counted_ns);
    return state.counted_ns = now_ns;
}

Phase phase_of(const char* label) {
    uint32_t phase = 0;
    while (phase < kOther && strcmp(label, kKinds[phase])) ++phase;
    return Phase(strcmp(label, "restore") ? phase : kCheckpoint);
}

bool field_is(const char* label, int field, const char* word) {
    const auto* end = static_cast<const char*>(rawmemchr(label, 0xff));
    for (; field; --field, ++label) {
        if (!(label = static_cast<const char*>(memchr(label, 0, size_t(end - label)))))
            return false;
    }
    const size_t size = strlen(word);
    return size_t(end - label) >= size && !memcmp(label, word, size) &&
           (label + size == end || !label[size]);
}

int32_t number_in(const char* name, int32_t otherwise) {
    const char* text = variable(name);
    return text ? int32_t(strtol(text, nullptr, 10)) : otherwise;
}

int open_file() {
    TapeLock lock;
    if (own_rank < 0) {
        own_rank = number_in("RANK", -1);
        own_world_size = number_in("WORLD_SIZE", 0);
    }
    const Header header{kMagic,   kVersion,       sizeof(Record), uint32_t(getpid()),
                        own_rank, own_world_size, tape::id(),     {}};
    int error = file.create(header.tape_id);
    // A pod's sidecar may be another user, and must be able to give its space back.
    if (!error && settings().shares_tapes) fchmod(file.fd(), 0666);
    if (!error) error = file.append(&header, sizeof header);
    if (!error) error = file.publish(".steps");
    if (!error && is_supervised()) send_to_supervisor(file.path());
    if (error) file.discard();
    return error;
}

// A step that cannot be written is lost, and the next is tried: a full disk may have room again.
int append(Record& record) {
    if (state.file_generation != tape::generation()) file.abandon();
    state.file_generation = tape::generation();
    if (!has_destination()) return 0;
    if (int error = file.fd() < 0 ? open_file() : 0) return error;
    uint32_t words[sizeof record / sizeof(uint32_t)];
    memcpy(words, &record, sizeof record);
    record.checksum = uint32_t(kMagic);
    for (const uint32_t word : words) record.checksum += word;
    return file.append(&record, sizeof record);
}

Record take_record(uint64_t step, const Locked& lock) {
    const int64_t now_ns = count_time(lock);
    Record record{};
    record.step = step;
    record.end_ns = clock_ns(CLOCK_REALTIME);
    record.length_ns = now_ns - state.step_began_ns;
    for (uint32_t phase = 0; phase < kPhases; ++phase) {
        record.own_ns[phase] = float(state.times_ns[0][phase]);
        record.in_collective_ns[phase] = float(state.times_ns[1][phase]);
    }
    record.gpu = state.gpu;
    record.overhead_ns = float(1e9 * overhead_s);
    record.calls = state.calls;
    record.peer_sum = state.peer_sum;
    record.flags = window::is_detailed() ? Record::kIsDetailed : 0;
    if (state.is_one_call) record.flags |= Record::kIsOneCall;
    record.memory = state.memory;
    add_sampled_figures(record);
    if (state.ran_out_of_memory) record.flags |= Record::kRanOutOfMemory;
    state.ran_out_of_memory = false;

    memset(state.times_ns, 0, sizeof state.times_ns);
    state.step_began_ns = now_ns;
    // A send that nobody waits for never ends, so no collective counts beyond its own step.
    state.under_way = state.calls = 0;
    state.peer_sum = 0;
    ++state.steps_seen;
    overhead_s = 0;
    return record;
}

}  // namespace

void begin_range(const char* label, uint64_t id) {
    if (!is_on() || !id) return;
    const Phase phase = phase_of(label);
    Locked lock(mutex);
    // A collection on any thread holds the GIL.
    if (phase == kOther || state.open_count == kMostOpenRanges || !(phase == kGc || is_in_loop()))
        return;
    count_time(lock);
    state.open[state.open_count++] = {id, phase};
    ++state.depths[phase];
}

void end_range(uint64_t id) {
    if (!is_on() || !id) return;
    Locked lock(mutex);
    for (uint32_t place = 0; place < state.open_count; ++place) {
        if (state.open[place].id != id) continue;
        count_time(lock);
        --state.depths[state.open[place].phase];
        state.open[place] = state.open[--state.open_count];
        return;
    }
}

void begin_module(const char* label) {
    if (!is_on()) return;
    Locked lock(mutex);
    if (!state.loop_thread) state.loop_thread = pthread_self();
    if (!is_in_loop() || state.module_depth++) return;
    count_time(lock);
    state.module_phase = field_is(label, kModeField, "evaluation") ? kEvaluation : kForward;
    ++state.depths[state.module_phase];
}

void end_module() {
    if (!is_on()) return;
    Locked lock(mutex);
    if (!is_in_loop() || !state.module_depth || --state.module_depth) return;
    count_time(lock);
    --state.depths[state.module_phase];
}

void count_call(const char* label, int64_t peer) {
    if (!is_on()) return;
    Locked lock(mutex);
    ++state.calls;
    if (peer >= 0 && (field_is(label, 1, "send") || field_is(label, 1, "recv")))
        state.peer_sum = int32_t(uint32_t(state.peer_sum) + uint32_t(peer - own_rank));
}

uint32_t begin_collective() {
    if (!is_on()) return 0;
    Locked lock(mutex);
    count_time(lock);
    ++state.under_way;
    return state.steps_seen + 1;
}

void end_collective(uint32_t token) {
    if (!token) return;
    Locked lock(mutex);
    if (token != state.steps_seen + 1 || !state.under_way) return;
    count_time(lock);
    --state.under_way;
}

void enter_framework_call(bool is_synchronous) {
    if (!is_on()) return;
    Locked lock(mutex);
    count_time(lock);
    state.is_in_call = state.is_one_call = true;
    state.calls |= is_synchronous;
    if (!tape::is_on_sampler_thread()) state.loop_thread = pthread_self();
}

void leave_framework_call() {
    if (!is_on()) return;
    Locked lock(mutex);
    count_time(lock);
    state.is_in_call = false;
}

void count_fetches(int32_t change) {
    if (!is_on()) return;
    Locked lock(mutex);
    count_time(lock);
    state.fetches += change;
}

void add_wait(double ns) {
    if (!is_on()) return;
    Locked lock(mutex);
    count_time(lock);
    double& own_ns = state.times_ns[0][kOther];
    const double moved_ns = ns < own_ns ? ns : own_ns;
    own_ns -= moved_ns;
    state.times_ns[1][kOther] += moved_ns;
}

void note_update() { __atomic_store_n(&state.has_update, true, __ATOMIC_RELAXED); }

void end_step(uint64_t step, CoreTime core_time) {
    if (!is_on() || !__atomic_exchange_n(&state.has_update, false, __ATOMIC_RELAXED)) return;
    const int job_errno = errno;
    int error;
    {
        Locked lock(mutex);
        if (!is_in_loop() && state.module_depth) {  // that thread's pop will no longer be heard
            --state.depths[state.module_phase];
            state.module_depth = 0;
        }
        // The sampler ends the steps that JAX runs while the loop goes on.
        if (!tape::is_on_sampler_thread()) state.loop_thread = pthread_self();
        Record record = take_record(step, lock);
        record.on_cpu_ns = core_time.on_cpu_ns;
        record.run_queue_ns = core_time.run_queue_ns;
        error = append(record);
        if (state.has_failed) error = 0;
        state.has_failed |= error != 0;
    }
    if (error) tape::write_diagnostic("history_incomplete", strerror(error));
    errno = job_errno;
}

void set_rank(int32_t rank, int32_t world_size) {
    Locked lock(mutex);
    own_rank = rank;
    own_world_size = world_size;
}

void set_gpu_times(const GpuTimes& times) {
    Locked lock(mutex);
    state.gpu = times;
}

void set_memory(const Memory& memory) {
    Locked lock(mutex);
    state.memory = memory;
}

void note_out_of_memory() {
    Locked lock(mutex);
    state.ran_out_of_memory = true;
}

void close() {
    Locked lock(mutex);
    file.abandon();
}

void after_fork_in_child() {
    mutex = {};  // a thread that the child lacks may have held it
    state = {};
    own_rank = -1;
    forget_slot_after_fork();
    overhead_s = 0;
    file.abandon();
}

}  // namespace ranktape::history
