// A double for libdcgm and its host engine. It opens no socket. DCGM's headers come in no wheel, so
// its structs are restated here. FAKE_DCGM lists faults.
#include <stdint.h>
#include <stdio.h>
#include <time.h>

#include "faults.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define SETTING(name) (int)setting("FAKE_DCGM", #name)
#define VERSION(type, number) (sizeof(type) | number << 24)

enum { kVersionMismatch = -12, kNotWatched = -16, kUuid = 54, kFirstActivity = 1002 };

typedef struct {
    unsigned version, persists, timeout_ms, is_socket;
} Connection;

typedef struct {
    unsigned version;
    unsigned short field, type;
    int status;
    int64_t time_us;
    union {
        double number;
        char text[4096];
    } content;
} Value;

static int watched;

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

int dcgmGroupCreate(uintptr_t handle, int type, const char* name, uintptr_t* group) { return 0; }
int dcgmGroupAddDevice(uintptr_t handle, uintptr_t group, unsigned id) { return 0; }

int dcgmFieldGroupCreate(uintptr_t handle, int count, unsigned short* fields, const char* name,
                         uintptr_t* group) {
    return 0;
}

int dcgmWatchFields(uintptr_t handle, uintptr_t group, uintptr_t fields, long long period_us,
                    double keep_s, int keep_samples) {
    watched = !SETTING(watch) && period_us >= 100000 && keep_s > 0;
    return SETTING(watch);
}

// Occupancy is blank, as a field that the GPU does not support is.
int dcgmGetLatestValuesForFields(uintptr_t handle, int id, unsigned short* fields, unsigned count,
                                 Value* values) {
    const double activity[] = {0.5 + (5 - id) / 8.0, 140737488355330.0, 0.25, 0.125};
    const unsigned pair = (0xa0u + 5 - (unsigned)id) * 0x101;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    for (unsigned i = 0; i < count; ++i) {
        Value* it = &values[i];
        it->field = fields[i], it->time_us = now.tv_sec * 1000000 + now.tv_nsec / 1000;
        it->status = fields[i] == kUuid || watched || SETTING(exporter) ? 0 : kNotWatched;
        if (fields[i] == kUuid) {
            sprintf(it->content.text, "GPU-%04x%04x-%04x-%04x-%04x-%04x%04x%04x", pair, pair, pair,
                    pair, pair, pair, pair, pair);
        } else if (!it->status) {
            it->content.number = activity[fields[i] - kFirstActivity];
        }
    }
    return 0;
}
