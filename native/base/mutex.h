#pragma once

#include <pthread.h>

namespace ranktape {

// For state that neither a signal handler nor the child of a fork touches. See also TapeLock.
struct Mutex {
    pthread_mutex_t raw = PTHREAD_MUTEX_INITIALIZER;
};

class Locked {
  public:
    explicit Locked(Mutex& mutex) : mutex_(mutex) { pthread_mutex_lock(&mutex_.raw); }
    ~Locked() { pthread_mutex_unlock(&mutex_.raw); }
    Locked(const Locked&) = delete;
    Locked& operator=(const Locked&) = delete;

  private:
    Mutex& mutex_;
};

}  // namespace ranktape
