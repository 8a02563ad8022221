#pragma once

#include <stdlib.h>
#include <string.h>

// The number after `name=` in a variable that holds a list of such pairs, or 0.
static inline long long setting(const char* variable, const char* name) {
    const char* list = getenv(variable);
    const size_t size = strlen(name);
    for (const char* at = list; at && (at = strstr(at, name)); at += size) {
        if ((at == list || at[-1] == ',') && at[size] == '=') return atoll(at + size + 1);
    }
    return 0;
}
