// The objects behind NVTX's handles. They are never freed, since a handle may outlive its
// domain, and each chunk must be able to spell out their names again.
#pragma once

#include <nvtx3/nvToolsExt.h>

#include "tape/thread_log.h"

namespace ranktape::nvtx {

struct String {
    String* next;
    uint64_t hash;
    char* text;
};

struct Category {
    Category* next;
    uint32_t number;
    const String* name;
};

struct Schema;

struct Domain {
    Domain* next = nullptr;
    const String* name = nullptr;  // null for the default domain
    uint32_t stack_id = kFirstNvtxStack;
    const char* kind = "nvtx";  // of its ranges; null if -t leaves the domain out
    bool is_nccl = false;
    Category* categories = nullptr;
    Schema* schemas = nullptr;

    const String* category_name(uint32_t number) const;
    void name_category(uint32_t number, const char* text);
};

extern Domain default_domain;

inline Domain& domain_of(nvtxDomainHandle_t handle) {
    return handle ? *reinterpret_cast<Domain*>(handle) : default_domain;
}

// Call before the first event. It decides whether the default domain is recorded.
void choose_domains();

// Equal text gives the same object, so registering in a loop does not leak. Null if out of memory.
const String* intern_string(const char* text);
// Null unless it is the address of a string. It is safe to ask about any number.
const String* find_string(uint64_t handle);
Domain* intern_domain(const char* name);

}  // namespace ranktape::nvtx
