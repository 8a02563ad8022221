#include "tape/tape.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/hash.h"
#include "control/window.h"
#include "process/describe.h"
#include "process/destination.h"
#include "tape/clock.h"
#include "tape/ring.h"
#include "tape/tape_file.h"

namespace ranktape::tape {

bool stopped_flag = false;
uint64_t next_clock_ticks = 0;
pthread_t sampler_thread;

namespace {

// Kept free for the last facts, `stopped` and `exit`, which may be written on a full disk.
constexpr size_t kRoomForLastFacts = 160;
constexpr size_t kRoomForClock = Chunk::kRoomForEvent + sizeof(Slot);
constexpr uint32_t kRoomForNewTape = 16 << 10;
constexpr uint32_t kLargestFactsChunk = 32 << 10;
constexpr uint64_t kWorthWatchingBytes = 1 << 20;
constexpr uint64_t kSpareShare = 4;  // spare chunks stop when the tapes fill 1/4 of the cap
constexpr double kLongestClockGapNs = 10e9;
constexpr double kShortestClockGapNs = 100e3;

TapeFile file;
Chunk first_chunk;  // stays mapped, for the extent and to keep the file's lock
Chunk facts;
Ring ring;
Ring emptied;  // chunks whose room was given back to the job
bool has_reclaimer = false;
bool has_waited = false;
bool has_only_stacks = false;
int64_t process_started_ns = 0;
int64_t tape_begins_ns = 0;
uint32_t tapes_closed = 0;
uint32_t tapes_closed_at_fork = 0;
uint64_t tape_id = 0;
uint64_t forked_from = 0;
uint64_t work_word = 0;
// Not reset by fork, so the id of a range started in the parent names none in the child.
uint32_t last_sequence = 0;

// What must be said again on each new tape: each fact's size, and then its bytes.
constexpr size_t kMostLastingBytes = 4 << 20;
char* lasting_facts;
size_t lasting_size, lasting_capacity;

void keep_for_later_tapes(const char* fields, size_t size) {
    const size_t needed = lasting_size + sizeof size + size;
    if (needed > kMostLastingBytes || !grow(lasting_facts, lasting_capacity, needed)) return;
    memcpy(lasting_facts + lasting_size, &size, sizeof size);
    memcpy(lasting_facts + lasting_size + sizeof size, fields, size);
    lasting_size = needed;
}

uint64_t new_tape_id() {
    const auto* random_bytes = reinterpret_cast<const char*>(getauxval(AT_RANDOM));
    uint64_t id = hash_bytes(uint64_t(getpid()), random_bytes, random_bytes ? 16 : 0);
    id = hash_word(hash_word(id, ticks()), uint64_t(clock_ns(CLOCK_REALTIME)));
    return id >> 11 | 1;  // 53 bits survive JSON readers; never 0
}

size_t room_for_fact(size_t size) { return Chunk::room_for_label(size) + Chunk::kRoomForEvent; }

void add_fact(Chunk& chunk, const char* fields, size_t size) {
    chunk.add_event(slot_head(Kind::fact, chunk.add_label(fields, size)), ticks());
    chunk.commit();
}

void add_last_fact(const char* name, const char* key, int value) {
    char fields[48];
    const auto size = size_t(snprintf(fields, sizeof fields, "%s%c%s=%d", name, 0, key, value));
    if (facts.mapped() && facts.room() >= room_for_fact(size)) add_fact(facts, fields, size);
}

void add_clock(const ClockReading& reading) {
    facts.add_event(slot_head(Kind::clock), reading.ticks, uint64_t(reading.monotonic_ns));
    facts.add_value(ValueType::wall_ns, uint64_t(reading.wall_ns));
    facts.commit();
}

// The gap grows with the time over which the tick rate is known, so that an event is never
// further from a reading than that rate can be trusted.
void schedule_clock(const ClockReading& now) {
    double gap_ns = double(now.monotonic_ns - clock_origin().monotonic_ns);
    if (gap_ns > kLongestClockGapNs) gap_ns = kLongestClockGapNs;
    if (gap_ns < kShortestClockGapNs) gap_ns = kShortestClockGapNs;
    const double rate = ns_per_tick(now);
    const uint64_t due = now.ticks + uint64_t(gap_ns / (rate > 0.01 ? rate : 0.01));
    __atomic_store_n(&next_clock_ticks, due, __ATOMIC_RELAXED);
}

// `place` is a sealed chunk to write over, or new space if it has no sequence number.
int begin_chunk(Chunk& chunk, ChunkRole role, const Ring::Entry& place) {
    ChunkHeader header{};
    header.version = kFormatVersion;
    header.role = role;
    header.size = place.size;
    header.replaced = place.sequence;
    header.tape_id = tape_id;
    header.sequence = ++last_sequence;
    header.previous = chunk.sequence();
    header.opened = read_clock();
    header.ns_per_tick = ns_per_tick(header.opened);
    header.pid = uint32_t(getpid());
    Chunk next;
    if (!next.map(file.fd(), place.offset, header)) return errno;
    if (chunk.mapped()) chunk.seal();
    if (chunk.mapped() && role == ChunkRole::events) {
        ring.add({chunk.offset(), chunk.size(), chunk.sequence(), header.opened.monotonic_ns});
    }
    chunk.unmap();
    chunk = next;
    if (&chunk == &facts && work_word) facts.set_work(work_word);
    first_chunk.set_extent(file.size());
    schedule_clock(header.opened);
    return 0;
}

int append_chunk(Chunk& chunk, ChunkRole role, uint32_t size) {
    const uint64_t offset = file.size();
    if (int error = file.reserve(size)) return error;
    Ring::count(size);
    return begin_chunk(chunk, role, {offset, size, 0, 0});
}

// A later tape, as after `ranktape start`, begins when it is opened.
bool begins_with_process() { return process_started_ns && tapes_closed == tapes_closed_at_fork; }

void describe(Text& fact) {
    describe_process(forked_from, fact);
    if (begins_with_process()) fact.next_field().add("started=").add_signed(process_started_ns);
    if (has_only_stacks) fact.next_field().add("only_stacks=1");
}

// The process's fact is written twice, so that one damaged chunk cannot take its rank away.
int open_tape() {
    tape_id = new_tape_id();
    int refused = file.create(tape_id);
    if (refused == ENOENT) refused = file.create(tape_id);  // the copier removes an empty spool
    if (refused) return refused;
    Text process(kMaxFactBytes);
    describe(process);
    tape_begins_ns = begins_with_process() ? process_started_ns : clock_ns(CLOCK_MONOTONIC);
    const size_t room = room_for_fact(process.size());
    if (int error = append_chunk(first_chunk, ChunkRole::facts, Chunk::size_for(room)))
        return error;
    add_fact(first_chunk, process.data(), process.size());
    first_chunk.seal();
    const uint32_t size = Chunk::size_for(room + kRoomForLastFacts + 4 * kRoomForClock);
    if (int error = append_chunk(facts, ChunkRole::facts, size)) return error;
    add_fact(facts, process.data(), process.size());
    add_clock(clock_origin());
    if (int error = file.publish(".tape")) return error;
    ensure_copier(control->space_share_ppm);
    if (is_supervised()) send_to_supervisor(file.path());
    return 0;
}

// Only to a terminal: on a closed pipe the write would raise SIGPIPE, and on a full one block.
void tell_user(int error) {
    if (!isatty(STDERR_FILENO)) return;
    dprintf(STDERR_FILENO, "ranktape: recording stopped, the job goes on: %s: %s\n", file.path(),
            strerror(error));
}

bool succeeded(int error) {
    if (!error) return true;
    __atomic_store_n(&stopped_flag, true, __ATOMIC_RELAXED);
    __atomic_store_n(&next_clock_ticks, UINT64_MAX, __ATOMIC_RELAXED);
    add_last_fact("stopped", "errno", error);
    tell_user(error);
    return false;
}

bool ensure_room_in_facts(size_t room) {
    if (stopped() || !facts.mapped()) return false;
    room += kRoomForLastFacts;
    if (facts.room() >= room) return true;
    const uint32_t needed = Chunk::size_for(room);
    const uint32_t grown =
        facts.size() < kLargestFactsChunk ? 2 * facts.size() : kLargestFactsChunk;
    const uint32_t size = needed > grown ? needed : grown;
    return Ring::has_room_for(size) && succeeded(append_chunk(facts, ChunkRole::facts, size));
}

void add_fact_if_room(const char* fields, size_t size) {
    if (ensure_room_in_facts(room_for_fact(size))) add_fact(facts, fields, size);
}

void describe_new_tape() {
    window::describe_to_tape();
    if (control->keep_ns) {
        Text fact(64);
        write_passing_fact(fact.add("keep").next_field().add("ns=").add_signed(control->keep_ns));
    }
    for (size_t at = 0, size; at < lasting_size; at += sizeof size + size) {
        memcpy(&size, lasting_facts + at, sizeof size);
        add_fact_if_room(lasting_facts + at + sizeof size, size);
    }
}

// The supervisor counts again whenever room is given back. Without one, the writer finds out here.
Ring::Advice advise(uint32_t size, uint32_t least) {
    const int64_t now_ns = clock_ns(CLOCK_MONOTONIC);
    while (true) {
        const uint64_t most_bytes = Ring::most_bytes(file.fd());
        const Ring::Advice advice = ring.advise(size, least, file.size(), most_bytes, now_ns);
        if (advice != Ring::Advice::reuse || !file.was_emptied(ring.oldest()->offset))
            return advice;
        const Ring::Entry place = ring.take_oldest();
        if (!is_supervised()) Ring::count(-int64_t(place.size));
        if (place.size == kMaxChunkBytes) emptied.add(place);
    }
}

int grow_by_chunk(Chunk& chunk, uint32_t size) {
    if (!is_supervised() && control->space_share_ppm && file.size() > kWorthWatchingBytes &&
        !has_reclaimer) {
        has_reclaimer = true;
        ensure_reclaimer(control->space_share_ppm);
    }
    if (size != kMaxChunkBytes || !emptied.oldest())
        return append_chunk(chunk, ChunkRole::events, size);
    const Ring::Entry place = emptied.take_oldest();
    if (int error = file.refill(place.offset, size)) return error;
    Ring::count(size);
    return begin_chunk(chunk, ChunkRole::events, place);
}

void let_go_of_file() {
    tape_id = 0;
    first_chunk.unmap();
    facts.unmap();
    file.abandon();
    ring.clear();
    emptied.clear();
    has_reclaimer = false;
    has_waited = false;
    has_only_stacks = false;
}

}  // namespace

uint32_t generation() { return __atomic_load_n(&tapes_closed, __ATOMIC_RELAXED); }

bool ensure_open(const TapeLock&) {
    if (stopped() || !has_destination()) return false;
    if (facts.mapped()) return true;
    if (!Ring::has_room_for(kRoomForNewTape)) return false;
    const int error = open_tape();
    if (error) file.mark_failed(error);
    if (!error) describe_new_tape();
    return succeeded(error);
}

void close() {
    add_last_fact("left", "tape", int(tapes_closed));
    file.unlock();
    let_go_of_file();
    __atomic_store_n(&stopped_flag, false, __ATOMIC_RELAXED);
    __atomic_add_fetch(&tapes_closed, 1, __ATOMIC_RELAXED);
}

bool is_open() { return facts.mapped(); }

uint64_t id() { return tape_id; }

void note_process_start() { process_started_ns = clock_ns(CLOCK_MONOTONIC); }

int64_t started_ns() { return process_started_ns; }

int64_t earliest_ns() { return tape_begins_ns; }

void open_for_stacks(bool is_tool) {
    TapeLock lock;
    if (is_open()) return;
    has_only_stacks = is_tool;
    if (!ensure_open(lock)) has_only_stacks = false;
}

// The process is described again, since a script may have set its rank's variables by now.
void note_more_than_stacks() {
    if (!__atomic_load_n(&has_only_stacks, __ATOMIC_RELAXED)) return;
    TapeLock lock;
    has_only_stacks = false;
    Text process(kMaxFactBytes);
    describe(process);
    write_passing_fact(process);
}

bool replace_chunk(const TapeLock& lock, Chunk& chunk, uint32_t size, uint32_t least,
                   bool is_spare) {
    if (!ensure_open(lock) || !succeeded(file.reopen_if_closed())) return false;
    if (is_spare) {
        return Ring::has_room_for(size, Ring::most_bytes(file.fd()) / kSpareShare) &&
               succeeded(grow_by_chunk(chunk, size));
    }
    Ring::Advice advice = Ring::has_room_for(size) ? Ring::Advice::grow : Ring::Advice::wait;
    int error = 0;
    if (file.try_lock_chunks()) {
        advice = advise(size, least);
        if (advice == Ring::Advice::reuse)
            error = begin_chunk(chunk, ChunkRole::events, ring.take_oldest());
        file.unlock_chunks();
    }
    if (advice == Ring::Advice::grow) error = grow_by_chunk(chunk, size);
    if (advice != Ring::Advice::wait) return succeeded(error);
    constexpr char kStarved[] = "diagnostic\0code=size_cap_starved";
    if (!has_waited) add_fact_if_room(kStarved, sizeof kStarved - 1);
    has_waited = true;
    return false;
}

void write_fact(const char* fields, size_t size) {
    if (size > kMaxFactBytes) size = kMaxFactBytes;
    window::current();
    note_more_than_stacks();
    TapeLock lock;
    if (ensure_open(lock)) add_fact_if_room(fields, size);
    keep_for_later_tapes(fields, size);
}

void write_passing_fact(const Text& fact) { add_fact_if_room(fact.data(), fact.size()); }

void write_diagnostic(const char* code, const char* detail) {
    Text fact(kMaxFactBytes);
    fact.add("diagnostic").next_field().add("code=").add(code);
    write_fact(fact.next_field().add("detail=").add(detail));
}

void write_exit(int status) {
    if (!first_chunk.mapped()) return;
    window::current();
    write_clock();
    TapeLock lock;
    add_last_fact("exit", "status", status & 0xff);
    if (!is_supervised() && !has_spool()) file.restore_if_removed();
}

// After a call that raised, the time stays that of its start.
void set_work(Work work) {
    TapeLock lock;
    const auto now_ms = uint64_t(clock_ns(CLOCK_REALTIME) / 1000000);
    work_word = (work == Work::raised ? work_word >> kWorkBits : now_ms) << kWorkBits;
    work_word |= uint64_t(work);
    if (facts.mapped()) facts.set_work(work_word);
}

void write_clock() {
    TapeLock lock;
    if (!facts.mapped() || !ensure_room_in_facts(kRoomForClock)) return;
    const ClockReading now = read_clock();
    add_clock(now);
    schedule_clock(now);
}

void forget_after_fork() {
    if (tape_id) forked_from = tape_id;
    tapes_closed_at_fork = tapes_closed;
    lasting_size = 0;
    work_word = 0;
    let_go_of_file();
}

}  // namespace ranktape::tape
