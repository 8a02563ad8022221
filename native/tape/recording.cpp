#include "tape/recording.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/memory.h"
#include "control/triggers.h"
#include "monitor/history.h"
#include "process/destination.h"
#include "process/settings.h"

namespace ranktape {
namespace {

// Logs are never freed: threads go on recording while the process runs its exit handlers.
ThreadLog* all_logs;
ThreadLog* idle_logs;
pthread_key_t log_of_thread;
bool enabled;

}  // namespace

__thread ThreadLog* ThreadLogs::current_;

bool start_recorder() {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, [] {
        const int job_errno = errno;
        read_settings();
        const bool has_output = read_destination();
        const Attachment attachment = attach_control();
        enabled = (has_output || attachment == Attachment::attached) &&
                  pthread_key_create(&log_of_thread, ThreadLogs::release) == 0 &&
                  pthread_atfork(TapeLock::acquire, TapeLock::release,
                                 ThreadLogs::after_fork_in_child) == 0;
        if (enabled) {
            start_clock();
            window::state.is_coarse = settings().is_monitored;
            window::follow();
            on_exit([](int status, void*) { tape::write_exit(status); }, nullptr);
            if (attachment == Attachment::unreachable && settings().is_windowed) {
                tape::write_diagnostic("control_unreachable");
            }
        }
        errno = job_errno;
    });
    return enabled;
}

ThreadLog* ThreadLogs::adopt() {
    ThreadLog* log;
    {
        TapeLock lock;
        if (current_) return current_;  // a signal handler got here first
        log = idle_logs;
        if (log) {
            idle_logs = log->next_idle_;
        } else {
            log = create<ThreadLog>();
            if (!log) return nullptr;
            log->next_ = all_logs;
            all_logs = log;
        }
        pthread_setspecific(log_of_thread, log);
        log->busy_ = true;
        current_ = log;
    }
    if (!tape::is_on_sampler_thread()) tape::note_more_than_stacks();
    log->enter_window(window::latest());
    log->announce_thread();
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    log->busy_ = false;
    return log;
}

void ThreadLogs::release(void* value) {
    auto* log = static_cast<ThreadLog*>(value);
    TapeLock lock;
    current_ = nullptr;
    if (log->busy_) return;  // the thread left from inside an event, so its state is in doubt
    log->forget_open_ranges(false);
    log->next_idle_ = idle_logs;
    idle_logs = log;
}

// The other threads' logs may be half updated, so only their mappings are let go. The forking
// thread keeps its depths, since the child will pop what the parent pushed.
void ThreadLogs::after_fork_in_child() {
    if (current_ && current_->busy_) {  // forked by a signal handler, and the event will resume
        current_->chunk_.detach_from_file();
    }
    for (ThreadLog* log = all_logs; log; log = log->next_) {
        if (log != current_ || !log->busy_) log->chunk_.unmap();
    }
    if (current_ && current_->busy_) current_ = nullptr;
    pthread_setspecific(log_of_thread, current_);
    all_logs = current_;
    idle_logs = nullptr;
    if (current_) {
        current_->next_ = nullptr;
        current_->forget_open_ranges(true);
    }
    tape::forget_after_fork();
    window::after_fork_in_child();
    triggers::after_fork_in_child();
    history::after_fork_in_child();
    TapeLock::release();
}

}  // namespace ranktape
