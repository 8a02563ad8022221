#pragma once

#include <fcntl.h>
#include <unistd.h>

namespace ranktape {

// Reads the start of a /proc or /sys file as a NUL-terminated string; returns its length.
inline size_t read_small_file(const char* path, char* buffer, size_t capacity) {
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    const ssize_t got = fd < 0 ? 0 : read(fd, buffer, capacity - 1);
    if (fd >= 0) close(fd);
    const size_t size = got < 0 ? 0 : size_t(got);
    buffer[size] = '\0';
    return size;
}

}  // namespace ranktape
