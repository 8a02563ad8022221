// Reads a capture's script, as tests/support/replay.py writes it. Each line is a time, a thread's
// number, a verb and its fields, with tabs between.
#pragma once

#include "machine.h"

static char* fields;  // the rest of the line

static char* text(void) { return strsep(&fields, "\t\n"); }
static uint64_t number(void) { return strtoull(text(), NULL, 10); }

static void play_call(CUpti_ApiCallbackSite site) {
    Call call;
    call.domain = number(), call.id = number(), call.correlation = number(), call.result = number();
    call.kernel = text();
    machine.on_call(&call, site);
    // As in a real process, the runtime launches through the driver, under the same id.
    if (site == CUPTI_API_ENTER && *call.kernel && call.domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
        call.domain = CUPTI_CB_DOMAIN_DRIVER_API, call.id = CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel;
        machine.on_call(&call, CUPTI_API_ENTER);
        machine.on_call(&call, CUPTI_API_EXIT);
    }
}

static Work read_work(uint64_t origin) {
    Work it = {0};
    it.kind = number(), it.correlation = number();
    it.device = number(), it.context = number(), it.stream = number();
    it.start = origin + number(), it.end = origin + number();
    for (int i = 0; i < 3; ++i) it.grid[i] = number();
    for (int i = 0; i < 3; ++i) it.block[i] = number();
    it.registers = number(), it.static_shared = number(), it.dynamic_shared = number();
    it.bytes = number(), it.graph_node = number(), it.type = number();
    it.source_memory = number(), it.target_memory = number();
    it.source_device = number(), it.target_device = number();
    it.name = strdup(text());
    return it;
}
