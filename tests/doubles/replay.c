// Plays the script on its standard input through the doubles, on the capture's own clock. Run it
// with RANKTAPE_CLOCK=monotonic, since the time-stamp counter cannot be steered.
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "script.h"

#define MOST_THREADS 64

static uint64_t monotonic_origin, wall_origin, elapsed;
static sem_t turns[MOST_THREADS], done;

// The executable comes first in symbol lookup, so every library in the process gets this clock.
int clock_gettime(clockid_t clock, struct timespec* time) {
    if (!monotonic_origin) return (int)syscall(SYS_clock_gettime, clock, time);
    const uint64_t now = (clock == CLOCK_REALTIME ? wall_origin : monotonic_origin) +
                         __atomic_load_n(&elapsed, __ATOMIC_RELAXED);
    *time = (struct timespec){(time_t)(now / 1000000000), (long)(now % 1000000000)};
    return 0;
}

static void play_range(bool is_push) {
    const char* name = text();
    const nvtxDomainHandle_t domain = *name ? nvtxDomainCreateA(name) : NULL;
    const nvtxEventAttributes_t event = {.version = NVTX_VERSION,
                                         .size = sizeof event,
                                         .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                         .message.ascii = text()};
    is_push ? nvtxDomainRangePushEx(domain, &event) : nvtxDomainRangePop(domain);
}

static void play_line(void) {
    const char* verb = text();
    if (!strcmp(verb, "work")) {
        const Work work = read_work(monotonic_origin);
        return machine.on_work(&work);
    }
    if (!strcmp(verb, "push") || !strcmp(verb, "pop")) return play_range(!strcmp(verb, "push"));
    play_call(strcmp(verb, "enter") ? CUPTI_API_EXIT : CUPTI_API_ENTER);
}

static void* take_turns(void* turn) {
    for (;; sem_post(&done)) {
        sem_wait(turn);
        play_line();
    }
    return NULL;
}

int main(void) {
    wall_origin = now_ns(CLOCK_REALTIME);
    monotonic_origin = now_ns(CLOCK_MONOTONIC);
    cuInit(0);
    sem_init(&done, 0, 0);
    size_t threads = 1, capacity = 0;
    for (char* line = NULL; getline(&line, &capacity, stdin) > 0;) {
        fields = line;
        __atomic_store_n(&elapsed, number(), __ATOMIC_RELAXED);
        const size_t thread = number();
        for (pthread_t started; threads <= thread; ++threads) {
            sem_init(&turns[threads], 0, 0);
            pthread_create(&started, NULL, take_turns, &turns[threads]);
        }
        if (thread == 0) {
            play_line();
        } else {
            sem_post(&turns[thread]);
            sem_wait(&done);
        }
    }
    __atomic_add_fetch(&elapsed, 10000000000, __ATOMIC_RELAXED);  // so that all work has ended
    return 0;
}
