// Reads the process's own memory for the agent, whose file calls would let go of the GIL.
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/attributes.h"
#include "monitor/history.h"

namespace {

double bytes_of(const char* status, const char* key) {
    const char* line = strstr(status, key);
    return line ? 1024 * double(strtoull(line + strlen(key), nullptr, 10)) : 0;
}

}  // namespace

// Gives the anonymous and the shared memory, or 0 where the system does not tell them.
RANKTAPE_EXPORT void ranktape_read_memory(double* bytes, double gpu_allocated) {
    const int job_errno = errno;
    char status[4096] = {};
    // Plain system calls, so that `-t osrt` does not take them for the job's.
    const long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        syscall(SYS_read, fd, status, sizeof status - 1);
        syscall(SYS_close, fd);
    }
    bytes[0] = bytes_of(status, "\nRssAnon:");
    bytes[1] = bytes_of(status, "\nRssShmem:");
    ranktape::history::set_memory({float(bytes[0]), float(bytes[1]), float(gpu_allocated), 0});
    errno = job_errno;
}

RANKTAPE_EXPORT void ranktape_note_out_of_memory() { ranktape::history::note_out_of_memory(); }
