// What a front end needs: turn the recorder on, and reach the calling thread's log.
#pragma once

#include "control/window.h"
#include "tape/thread_log.h"

namespace ranktape {

// False when the environment asks for no recording. Safe to call again, from any thread.
bool start_recorder();

// Hands logs to threads, and takes them back when a thread ends or the process forks.
class ThreadLogs {
  public:
    static ThreadLog* current() { return __builtin_expect(!!current_, true) ? current_ : adopt(); }
    static bool is_busy() { return current_ && current_->busy_; }

  private:
    friend bool start_recorder();
    RANKTAPE_RARE static ThreadLog* adopt();
    static void release(void* log);
    static void after_fork_in_child();

    static __thread ThreadLog* current_;
};

// The calling thread's log for one event. It is false outside a window, and inside a signal handler
// that interrupted another event; the handler's event is then counted and dropped.
class Recording {
  public:
    Recording() : Recording(window::current()) {}
    // With `window::latest()`, for what arrives after its window has closed.
    explicit Recording(uint32_t window) : log_(window ? ThreadLogs::current() : nullptr) {
        if (!log_) return;
        if (__builtin_expect(log_->busy_, false)) {
            ++log_->dropped_while_busy_;
            log_ = nullptr;
            return;
        }
        log_->busy_ = true;
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        if (__builtin_expect(log_->window_ != window, false)) log_->enter_window(window);
    }
    ~Recording() {
        if (!log_) return;
        if (__builtin_expect(log_->dropped_while_busy_ != 0, false)) {
            log_->count_problem(
                "event_in_signal_handler",
                __atomic_exchange_n(&log_->dropped_while_busy_, 0, __ATOMIC_RELAXED));
        }
        __atomic_signal_fence(__ATOMIC_SEQ_CST);
        log_->busy_ = false;
    }
    Recording(const Recording&) = delete;
    Recording& operator=(const Recording&) = delete;

    explicit operator bool() const { return log_ != nullptr; }
    ThreadLog* operator->() const { return log_; }

  private:
    ThreadLog* log_;
};

}  // namespace ranktape
