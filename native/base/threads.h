// Starting the recorder's own threads, and waking them.
#pragma once

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace ranktape {

// The thread is detached, and the job's signals never land on it.
inline bool start_thread(void* (*run)(void*), void* argument = nullptr) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_t thread;
    const bool created = pthread_create(&thread, nullptr, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    if (created) pthread_detach(thread);
    return created;
}

// Waits while `word` is `seen`. The time is relative, so setting a clock cannot stretch it.
inline bool timed_out_on(const uint32_t& word, uint32_t seen, int64_t ns) {
    const timespec span{ns / 1000000000, ns % 1000000000};
    return syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, seen, &span) < 0 && errno == ETIMEDOUT;
}

inline void count_up(uint32_t& word) {
    __atomic_add_fetch(&word, 1, __ATOMIC_SEQ_CST);
    syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX);
}

}  // namespace ranktape
