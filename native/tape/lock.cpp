#include "tape/lock.h"

#include <errno.h>
#include <pthread.h>

#include "base/memory.h"

namespace ranktape {
namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

struct HolderState {
    sigset_t signal_mask;
    int cancel_state;
    int job_errno;
} holder;

}  // namespace

void TapeLock::acquire() {
    WithoutMalloc::enter();
    HolderState before;
    before.job_errno = errno;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before.signal_mask);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before.cancel_state);
    pthread_mutex_lock(&mutex);
    holder = before;
}

void TapeLock::release() {
    const HolderState before = holder;
    pthread_mutex_unlock(&mutex);
    pthread_setcancelstate(before.cancel_state, nullptr);
    pthread_sigmask(SIG_SETMASK, &before.signal_mask, nullptr);
    errno = before.job_errno;
    WithoutMalloc::leave();
}

}  // namespace ranktape
