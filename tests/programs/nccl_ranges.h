// NVTX ranges in the form of NCCL's, for jobs that also need kernels inside them.
#pragma once

#include <nvtx3/nvToolsExtPayload.h>
#include <string.h>

typedef struct {
    uint64_t communicator;
    int64_t first, second;
} NcclPayload;

static nvtxDomainHandle_t nccl(void) { return nvtxDomainCreateA("NCCL"); }

static nvtxPayloadData_t nccl_payload(const NcclPayload* values, const char* first,
                                      const char* second) {
    const nvtxPayloadSchemaEntry_t entries[] = {
        {.type = NVTX_PAYLOAD_ENTRY_TYPE_UINT64, .name = "NCCL communicator ID"},
        {.type = NVTX_PAYLOAD_ENTRY_TYPE_INT64, .name = first},
        {.type = NVTX_PAYLOAD_ENTRY_TYPE_INT64, .name = second}};
    const nvtxPayloadSchemaAttr_t schema = {.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE |
                                                         NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                                                         NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES,
                                            .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
                                            .entries = entries,
                                            .numEntries = second ? 3 : 2};
    return (nvtxPayloadData_t){nvtxPayloadSchemaRegister(nccl(), &schema), sizeof *values, values};
}

static void nccl_push(const char* function, const nvtxPayloadData_t* payload) {
    nvtxEventAttributes_t event = {.version = NVTX_VERSION,
                                   .size = sizeof event,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = function};
    if (payload) {
        event.payloadType = NVTX_PAYLOAD_TYPE_EXT, event.reserved0 = 1;
        event.payload.ullValue = (uintptr_t)payload;
    }
    nvtxDomainRangePushEx(nccl(), &event);
}

// A negative `peer` is none.
static void nccl_call(const char* function, uint64_t communicator, int64_t bytes, int64_t peer) {
    const NcclPayload values = {communicator, bytes, peer};
    const char* role = strstr(function, "Send") || strstr(function, "Recv") ? "Peer rank" : "Root";
    const nvtxPayloadData_t payload =
        nccl_payload(&values, "Message size [bytes]", peer < 0 ? NULL : role);
    nccl_push(function, &payload);
}

static void nccl_init(uint64_t communicator, int64_t size, int64_t rank) {
    const NcclPayload values = {communicator, size, rank};
    const nvtxPayloadData_t payload = nccl_payload(&values, "No. of ranks", "Rank");
    nccl_push("ncclCommInitRank", NULL);
    nvtxRangePopPayload(nccl(), &payload, 1);
}
