// libranktape-osrt.so: preloaded, it times the libc calls that may block.
#include <dlfcn.h>
#include <errno.h>

#include "preload/os_calls.h"
#include "preload/words.h"

// X(name, whether its result is an int and not a whole word). Calls that return twice or not at
// all, such as vfork and exec, cannot be wrapped.
// clang-format off
#define TIMED_CALLS(X) \
    X(read, 0) X(write, 0) X(pread, 0) X(pread64, 0) X(pwrite, 0) X(pwrite64, 0) X(readv, 0) \
    X(writev, 0) X(preadv, 0) X(pwritev, 0) X(sendfile, 0) X(splice, 0) X(open, 1) X(open64, 1) \
    X(openat, 1) X(openat64, 1) X(creat, 1) X(close, 1) X(dup, 1) X(dup2, 1) X(pipe, 1) X(pipe2, 1) \
    X(fsync, 1) X(fdatasync, 1) X(sync, 1) X(ftruncate, 1) X(fcntl, 1) X(flock, 1) X(lockf, 1) \
    X(ioctl, 1) X(fopen, 0) X(fopen64, 0) X(fclose, 1) X(fflush, 1) X(fread, 0) X(fwrite, 0) \
    X(fgets, 0) X(fputs, 1) X(getline, 0) X(getdelim, 0) X(popen, 0) X(pclose, 1) X(mmap, 0) \
    X(mmap64, 0) X(munmap, 1) X(mremap, 0) X(mprotect, 1) X(msync, 1) X(mlock, 1) X(poll, 1) \
    X(ppoll, 1) X(select, 1) X(pselect, 1) X(epoll_wait, 1) X(epoll_pwait, 1) X(epoll_ctl, 1) \
    X(socket, 1) X(bind, 1) X(listen, 1) X(accept, 1) X(accept4, 1) X(connect, 1) X(shutdown, 1) \
    X(recv, 0) X(recvfrom, 0) X(recvmsg, 0) X(send, 0) X(sendto, 0) X(sendmsg, 0) X(getaddrinfo, 1) \
    X(sleep, 1) X(usleep, 1) X(nanosleep, 1) X(clock_nanosleep, 1) X(pause, 1) X(sched_yield, 1) \
    X(sigwait, 1) X(sigwaitinfo, 1) X(sigtimedwait, 1) X(sigsuspend, 1) X(fork, 1) X(system, 1) \
    X(wait, 1) X(wait3, 1) X(wait4, 1) X(waitpid, 1) X(waitid, 1) X(sem_wait, 1) X(sem_timedwait, 1) \
    X(sem_clockwait, 1) X(semop, 1) X(pthread_create, 1) X(pthread_join, 1) X(pthread_barrier_wait, 1) \
    X(pthread_cond_wait, 1) X(pthread_cond_timedwait, 1) X(pthread_cond_clockwait, 1) \
    X(pthread_cond_signal, 1) X(pthread_cond_broadcast, 1) X(pthread_mutex_timedlock, 1)

// Taken far too often to time, so only when they must wait.
#define LOCKS(X) \
    X(pthread_mutex_lock, pthread_mutex_trylock) X(pthread_rwlock_rdlock, pthread_rwlock_tryrdlock) \
    X(pthread_rwlock_wrlock, pthread_rwlock_trywrlock)
// clang-format on

namespace {

using Function = Word (*)(Word, Word, Word, Word, Word, Word);

__attribute__((tls_model("initial-exec"))) __thread bool is_resolving;

struct Real {
    const char* name;
    Function function;

    // Null only when an old dlsym allocates, and a replaced malloc locks, as the process starts.
    Function get() {
        if (Function known = __atomic_load_n(&function, __ATOMIC_RELAXED)) return known;
        if (is_resolving) return nullptr;
        is_resolving = true;
        // Before glibc 2.36, dlsym gives the oldest version, whose conditions are of another type.
        void* found = __builtin_strncmp(name, "pthread_cond_", 13)
                          ? nullptr
                          : dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2");
        if (!found) found = dlsym(RTLD_NEXT, name);
        is_resolving = false;
        __atomic_store_n(&function, reinterpret_cast<Function>(found), __ATOMIC_RELAXED);
        return reinterpret_cast<Function>(found);
    }
};

template <class... Words>
Word timed(Real& real, bool returns_int, Words... words) {
    const Function function = real.get();
    if (!function) return errno = ENOSYS, -1;
    const OsCall began = ranktape_begin_os_call();
    const Word result = function(words...);
    // The parent has the fork. The child's would give every child a tape.
    const bool is_child = began.ticks && !int(result) && !__builtin_strcmp(real.name, "fork");
    if (began.ticks && !is_child)
        ranktape_end_os_call(began, real.name, returns_int ? int(result) : result);
    return result;
}

#define DECLARE(symbol, ...) Real real_##symbol{#symbol, nullptr};
#define DECLARE_LOCK(symbol, attempt) DECLARE(symbol) DECLARE(attempt)
TIMED_CALLS(DECLARE)
LOCKS(DECLARE_LOCK)

// All are found now, since dlsym may not be called from a signal handler.
__attribute__((constructor)) void start() {
    const int job_errno = errno;
#define RESOLVE(symbol, ...) real_##symbol.get();
#define RESOLVE_LOCK(symbol, attempt) RESOLVE(symbol) RESOLVE(attempt)
    TIMED_CALLS(RESOLVE)
    LOCKS(RESOLVE_LOCK)
    dlerror();
    ranktape_start_os_calls();
    errno = job_errno;
}

}  // namespace

#define WRAP(symbol, returns_int)                                                 \
    RANKTAPE_STAND_IN(symbol, (Word a, Word b, Word c, Word d, Word e, Word f)) { \
        return timed(real_##symbol, returns_int, a, b, c, d, e, f);               \
    }
TIMED_CALLS(WRAP)

#define WRAP_LOCK(symbol, attempt)                                                         \
    RANKTAPE_STAND_IN(symbol, (Word lock)) {                                               \
        const Function try_first = real_##attempt.get();                                   \
        if (!try_first) return 0; /* there is only one thread so far */                    \
        const int result = int(try_first(lock, 0, 0, 0, 0, 0));                            \
        return result == EBUSY ? timed(real_##symbol, true, lock, 0, 0, 0, 0, 0) : result; \
    }
LOCKS(WRAP_LOCK)
