#include "process/core_time.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "process/settings.h"
#include "python/agent_label.h"
#include "tape/clock.h"
#include "tape/recording.h"

namespace ranktape {
namespace {

// A reading takes tens of microseconds. Both divide a second, so each block of a history ends
// with one.
constexpr int64_t kPeriodNs = 20000000, kMonitoredPeriodNs = 500000000;

// Reading all threads takes at most a thousandth of the time.
constexpr int64_t kAllThreadsPeriodNs = 500000000, kTimesItsCost = 1000;

struct Reading {
    long tid;
    int64_t time_ns, on_cpu_ns, run_queue_ns;
};

__thread int64_t last_period;
__thread Reading last;

struct SchedStat {
    int64_t on_cpu_ns;     // only as fresh as the last tick
    int64_t run_queue_ns;  // negative if the kernel does not count it
};

// These are plain system calls, or `-t osrt` would take them for the job's. No descriptor is kept,
// since the job may close it and reuse its number.
SchedStat read_schedstat(int folder, const char* path) {
    char text[80];
    const long fd = syscall(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return {0, -1};
    const long size = syscall(SYS_read, fd, text, sizeof text - 1);
    syscall(SYS_close, fd);
    text[size < 0 ? 0 : size] = '\0';
    char* field = text;
    const int64_t on_cpu_ns = strtoll(field, &field, 10);
    const int64_t run_queue_ns = strtoll(field, &field, 10);
    const bool counts_turns = strtoll(field, nullptr, 10) > 0;
    return {on_cpu_ns, counts_turns ? run_queue_ns : -1};
}

SchedStat read_all_threads() {
    SchedStat sum{};
    DIR* threads = opendir("/proc/self/task");
    while (const dirent* thread = threads ? readdir(threads) : nullptr) {
        char path[sizeof thread->d_name + sizeof "/schedstat"];
        strcpy(stpcpy(path, thread->d_name), "/schedstat");
        const SchedStat own = *path == '.' ? SchedStat{} : read_schedstat(dirfd(threads), path);
        if (own.run_queue_ns < 0) continue;
        sum.on_cpu_ns += own.on_cpu_ns;
        sum.run_queue_ns += own.run_queue_ns;
    }
    if (threads) closedir(threads);
    return sum;
}

}  // namespace

CoreTime sample_core_time() {
    const bool is_monitored = settings().is_monitored;
    if (!is_monitored && !window::current()) return {};
    if (tape::is_on_sampler_thread()) return {};
    const int64_t period =
        clock_ns(CLOCK_REALTIME) / (is_monitored ? kMonitoredPeriodNs : kPeriodNs);
    if (period == last_period) return {};
    last_period = period;

    const int job_errno = errno;
    const Reading before = last;
    last = {syscall(SYS_gettid), clock_ns(CLOCK_MONOTONIC), clock_ns(CLOCK_THREAD_CPUTIME_ID),
            read_schedstat(AT_FDCWD, "/proc/thread-self/schedstat").run_queue_ns};
    errno = job_errno;
    // The child of a fork has its parent's last reading.
    if (last.tid != before.tid || last.run_queue_ns < 0 || before.run_queue_ns < 0) return {};

    const CoreTime spent{float(last.on_cpu_ns - before.on_cpu_ns),
                         float(last.run_queue_ns - before.run_queue_ns)};
    const double percent_per_ns = 100 / double(last.time_ns - before.time_ns);
    if (Recording log; log) {
        log->add_sample(AgentLabel("metric\0Loop CPU\0\0%\xff"), percent_per_ns * spent.on_cpu_ns);
        log->add_sample(AgentLabel("metric\0Loop CPU Wait\0\0%\xff"),
                        percent_per_ns * spent.run_queue_ns);
    }
    return spent;
}

double recent_core_wait() {
    static SchedStat before;
    static int64_t due_ns;
    static double wait;
    if (clock_ns(CLOCK_MONOTONIC) < due_ns) return wait;
    const int64_t began_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    const SchedStat now = read_all_threads();
    const int64_t pause_ns = kTimesItsCost * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
    due_ns = clock_ns(CLOCK_MONOTONIC) +
             (pause_ns > kAllThreadsPeriodNs ? pause_ns : kAllThreadsPeriodNs);
    // A thread that ends takes its counts along.
    if (now.on_cpu_ns > before.on_cpu_ns && now.run_queue_ns >= before.run_queue_ns) {
        wait = double(now.run_queue_ns - before.run_queue_ns) /
               double(now.on_cpu_ns - before.on_cpu_ns);
    }
    before = now;
    return wait;
}

}  // namespace ranktape
