// Plays a capture's script through the doubles in real time, for replayed_training.py.
#define _GNU_SOURCE
#include "nccl_ranges.h"
#include "script.h"

#define MOST_STREAMS 64
#define SPIN_NS 100000  // a sleep takes longer than most calls
#define COMMUNICATOR 1

static FILE* script;
static uint64_t origin, stream_ends[MOST_STREAMS];

void start(const char* path, int rank, int world_size, uint64_t origin_ns) {
    script = fopen(path, "r");
    origin = origin_ns;
    cuInit(0);
    if (world_size > 1) nccl_init(COMMUNICATOR, world_size, rank);
}

static void wait_until(uint64_t time) {
    for (uint64_t now; (now = now_ns(CLOCK_MONOTONIC)) < time;) {
        if (time - now > SPIN_NS) sleep_ns(time - now - SPIN_NS);
    }
}

// Work keeps its duration. It starts later than it did only if its launch, or its stream, is late.
static void play_work(void) {
    Work work = read_work(origin);
    if (work.kind != CUPTI_ACTIVITY_KIND_SYNCHRONIZATION) {
        uint64_t* stream_end = &stream_ends[work.stream % MOST_STREAMS];
        const uint64_t now = now_ns(CLOCK_MONOTONIC);
        const uint64_t ready = now > *stream_end ? now : *stream_end;
        const uint64_t delay = ready > work.start ? ready - work.start : 0;
        work.start += delay, *stream_end = work.end += delay;
    }
    machine.on_work(&work);
}

// Plays on the caller's thread until a range begins, and returns its name; or until a range or the
// script ends, and returns NULL.
const char* play(void) {
    static char* line;
    static size_t capacity;
    while (getline(&line, &capacity, script) > 0) {
        fields = line;
        wait_until(origin + number());
        number();  // the capture's thread
        const char* verb = text();
        if (!strcmp(verb, "pop")) return NULL;
        if (!strcmp(verb, "push")) return text(), text();
        if (!strcmp(verb, "work")) {
            play_work();
        } else {
            play_call(strcmp(verb, "enter") ? CUPTI_API_EXIT : CUPTI_API_ENTER);
        }
    }
    return NULL;
}

void enter_nccl(const char* function, int64_t bytes) {
    nccl_call(function, COMMUNICATOR, bytes, -1);
}

void leave_nccl(void) { nvtxDomainRangePop(nccl()); }
