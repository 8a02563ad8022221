// Threads, forks and signals at their most awkward: concurrency SCENARIO COUNT
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kThreads = 3 };

static atomic_bool stopping;
static atomic_long emitted;

static void range(const char* name) {
    nvtxRangePushA(name);
    nvtxRangePop();
}

// A short life each, so that threads also keep taking the recorder's lock.
static void* burst(void* count) {
    for (long i = 0; i < (long)count; ++i) range("thread");
    emitted += (long)count;
    return NULL;
}

static void run_threads(int count, void* (*body)(void*), long argument) {
    pthread_t threads[kThreads];
    for (int i = 0; i < count; ++i) pthread_create(&threads[i], NULL, body, (void*)argument);
    for (int i = 0; i < count; ++i) pthread_join(threads[i], NULL);
}

static void* emit_until_stopped(void* unused) {
    while (!stopping) {
        run_threads(1, burst, 200);
        usleep(200);
    }
    return unused;
}

static void fork_children(long count) {
    for (long i = 0; i < count; ++i) {
        const pid_t child = fork();
        if (child == 0) {
            range("child");
            _exit(0);
        }
        int status;
        if (waitpid(child, &status, 0) != child || status != 0) exit(1);
    }
}

static void fork_while_threads_emit(long count) {
    pthread_t threads[kThreads];
    for (int i = 0; i < kThreads; ++i) pthread_create(&threads[i], NULL, emit_until_stopped, NULL);
    fork_children(count);
    stopping = 1;
    for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL);
}

static void on_timer(int number) {
    (void)number;
    nvtxMarkA("handler");
    ++emitted;
}

static void emit_under_signals(long count) {
    signal(SIGALRM, on_timer);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, NULL);
    for (long i = 0; i < count; ++i) range("main");
    signal(SIGALRM, SIG_IGN);
}

int main(int argc, char** argv) {
    if (argc != 3) return 99;
    const long count = atol(argv[2]);
    nvtxMarkA("begin");
    if (!strcmp(argv[1], "busy_threads")) run_threads(kThreads, burst, count);
    if (!strcmp(argv[1], "short_threads")) {
        for (long i = 0; i < count / 2; ++i) run_threads(2, burst, 1);
    }
    if (!strcmp(argv[1], "short_processes")) fork_children(count);
    if (!strcmp(argv[1], "forks_beside_threads")) fork_while_threads_emit(count);
    if (!strcmp(argv[1], "signals")) emit_under_signals(count);
    printf("%ld\n", emitted);
    return 0;
}
