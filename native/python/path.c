// Preloaded into the job, it puts the agent back on the PYTHONPATH of a Python whose launch script
// replaced that variable. In any other program it does nothing. It calls no library, so any glibc
// can load it.
#include <stddef.h>

extern char** __environ;
extern int Py_IsInitialized(void) __attribute__((weak));

enum { kLongestEntry = 1 << 17, kMostEntries = 1 << 14 };

// Never freed: the environment points into them.
static char joined[kLongestEntry];
static char* entries[kMostEntries];

// What follows `prefix` in `text`, or null.
static const char* after(const char* text, const char* prefix) {
    while (*prefix && *text == *prefix) ++text, ++prefix;
    return *prefix ? NULL : text;
}

static char** entry_of(const char* assignment) {
    char** entry = __environ;
    while (*entry && !after(*entry, assignment)) ++entry;
    return entry;
}

// Whether `list` begins with that folder, with or without its last slash.
static int begins_with(const char* list, const char* folder) {
    const char* rest = after(list, folder);
    if (rest && *rest == '/') ++rest;
    return rest && (!*rest || *rest == ':');
}

// Null if it does not fit.
static char* append(char* end, const char* text) {
    for (; end && *text; ++end, ++text) {
        if (end == joined + kLongestEntry - 1) return NULL;
        *end = *text;
    }
    return end;
}

__attribute__((constructor)) static void restore_path(void) {
    if (!Py_IsInitialized || !__environ) return;
    const char* given = *entry_of("RANKTAPE_AGENT=");
    const char* agent = given ? after(given, "RANKTAPE_AGENT=") : "";
    char** entry = entry_of("PYTHONPATH=");
    const char* own = *entry ? after(*entry, "PYTHONPATH=") : "";
    // It must be first, or a sitecustomize of the job's would hide it. It runs that one afterwards.
    if (!*agent || begins_with(own, agent)) return;
    // By the slash, the agent tells this entry from the one that the job inherited.
    char* end = append(append(joined, "PYTHONPATH="), agent);
    if (!append(append(end, *own ? "/:" : "/"), own)) return;
    const ptrdiff_t place = entry - __environ;
    if (!*entry) {
        if (place + 2 > kMostEntries) return;
        for (ptrdiff_t i = 0; i < place; ++i) entries[i] = __environ[i];
        __environ = entries;
    }
    __environ[place] = joined;
}

// AddressSanitizer would refuse to start a program in which another library comes before its own.
__attribute__((visibility("default"))) const char* __asan_default_options(void) {
    return "verify_asan_link_order=0";
}
