// What libranktape-osrt.so, which stands in front of libc, asks of the recorder.
#pragma once

#include <stdint.h>

#include "base/attributes.h"

struct OsCall {
    uint64_t ticks;  // 0 if it is not to be recorded
    int64_t ns;
};

// Any thread may call these at any moment: from a signal handler, inside malloc, after vfork.
RANKTAPE_EXPORT void ranktape_start_os_calls();
RANKTAPE_EXPORT OsCall ranktape_begin_os_call();
RANKTAPE_EXPORT void ranktape_end_os_call(OsCall began, const char* name, int64_t result);

// For ranktape's own threads, whose calls are not the job's.
RANKTAPE_EXPORT void ranktape_hide_os_calls();
