// A double for libdcgm and its host engine. It opens no socket. DCGM's headers come in no wheel, so
// its structs, which are alike in versions 2 to 4, are restated here. It keeps to the engine's
// rules:
// - a read gives only what is cached, unless it asks for live data, which activity never is;
// - only a watch fills the cache, and its last value stays there after the watch has ended.
// FAKE_DCGM lists faults.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#include "faults.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define SETTING(name) (int)setting("FAKE_DCGM", #name)
#define VERSION(type, number) (sizeof(type) | number << 24)

enum {
    kBadParameter = -1,
    kFailed = -3,
    kVersionMismatch = -12,
    kNotWatched = -16,
    kNotLive = -32
};
enum { kGpu = 1, kLiveData = 1, kUuid = 54, kFirstActivity = 1002, kMostIds = 8 };

typedef struct {
    unsigned version, persists, timeout_ms, is_socket;
} Connection;

typedef struct {
    unsigned kind, id;
} Entity;

typedef struct {
    unsigned version;
    Entity entity;
    unsigned short field, type;
    int status;
    unsigned unused;
    int64_t time_us;
    union {
        double number;
        char text[4096];
    } content;
} Value;

static unsigned members[kMostIds], groups;
static bool watched[kMostIds];

int dcgmInit(void) { return 0; }

int dcgmConnect_v2(const char* address, Connection* options, uintptr_t* handle) {
    *handle = 1;
    return options->version == VERSION(Connection, 2) ? SETTING(connect) : kVersionMismatch;
}

// Its ids need not be NVML's.
int dcgmGetAllSupportedDevices(uintptr_t handle, unsigned* ids, int* count) {
    ids[0] = 5, ids[1] = 4, *count = 2;
    return 0;
}

int dcgmGroupCreate(uintptr_t handle, int type, const char* name, uintptr_t* group) {
    *group = ++groups;
    return 0;
}

int dcgmGroupAddDevice(uintptr_t handle, uintptr_t group, unsigned id) {
    members[group] = id;
    return 0;
}

int dcgmFieldGroupCreate(uintptr_t handle, int count, unsigned short* fields, const char* name,
                         uintptr_t* group) {
    return 0;
}

int dcgmWatchFields(uintptr_t handle, uintptr_t group, uintptr_t fields, long long period_us,
                    double keep_s, int keep_samples) {
    watched[members[group]] = !SETTING(watch) && period_us >= 100000 && keep_s > 0;
    return SETTING(watch);
}

// Occupancy is blank, as a field that the GPU does not support is.
static void read_field(unsigned id, unsigned short field, bool is_live, Value* it) {
    const double activity[] = {0.5 + (5 - id) / 8.0, 140737488355330.0, 0.25, 0.125};
    const unsigned pair = (0xa0u + 5 - id) * 0x101;
    const bool is_cached = watched[id] || SETTING(exporter) || SETTING(watch_ended_s);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *it = (Value){.version = VERSION(Value, 2), .entity = {kGpu, id}, .field = field};
    if (field == kUuid) {
        it->status = is_live ? 0 : kNotWatched;
    } else {
        it->status = is_live ? kNotLive : is_cached ? 0 : kNotWatched;
    }
    if (it->status) return;
    it->time_us = (now.tv_sec - SETTING(watch_ended_s)) * 1000000 + now.tv_nsec / 1000;
    if (field == kUuid) {
        sprintf(it->content.text, "GPU-%04x%04x-%04x-%04x-%04x-%04x%04x%04x", pair, pair, pair,
                pair, pair, pair, pair, pair);
    } else {
        it->content.number = activity[field - kFirstActivity];
    }
}

int dcgmEntitiesGetLatestValues(uintptr_t handle, Entity* entities, unsigned entity_count,
                                unsigned short* fields, unsigned count, unsigned flags,
                                Value* values) {
    for (const Entity* it = entities; it < entities + entity_count; ++it) {
        if (it->kind != kGpu) return kBadParameter;
        if ((int)it->id == SETTING(lost)) return kFailed;
        for (unsigned i = 0; i < count; ++i)
            read_field(it->id, fields[i], flags & kLiveData, values++);
    }
    return 0;
}
