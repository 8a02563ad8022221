// Lays out GPU work in CUPTI's own structs. The build names each family's version.
#pragma once

#include "machine.h"

typedef struct {
    uint64_t *start, *end;
} TimeFields;

static size_t size_of_record(CUpti_ActivityKind kind) {
    switch (kind) {
        case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
            return sizeof(Kernel);
        case CUPTI_ACTIVITY_KIND_MEMCPY:
            return sizeof(Memcpy);
        case CUPTI_ACTIVITY_KIND_MEMCPY2:
            return sizeof(MemcpyPtoP);
        case CUPTI_ACTIVITY_KIND_MEMSET:
            return sizeof(Memset);
        case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION:
            return sizeof(Synchronization);
        case CUPTI_ACTIVITY_KIND_MEMORY2:
            return sizeof(Memory);
        case CUPTI_ACTIVITY_KIND_GRAPH_TRACE:
            return sizeof(GraphTrace);
        case CUPTI_ACTIVITY_KIND_RUNTIME:
        case CUPTI_ACTIVITY_KIND_DRIVER:
            return sizeof(CUpti_ActivityAPI);
        default:
            return 0;
    }
}

#define RECORD(Type)                                      \
    Type* it = (Type*)memory;                             \
    it->kind = work->kind, it->contextId = work->context; \
    it->streamId = work->stream, it->correlationId = work->correlation
#define FIELD(Type, name) ((uint64_t*)(memory + offsetof(Type, name)))
#define TIMES(Type) \
    (TimeFields) { FIELD(Type, start), FIELD(Type, end) }
#define COPY()                                                                      \
    it->copyKind = (uint8_t)work->type, it->srcKind = (uint8_t)work->source_memory; \
    it->dstKind = (uint8_t)work->target_memory, it->bytes = work->bytes;            \
    it->deviceId = work->device, it->graphNodeId = work->graph_node

// Leaves the times 0, and says where they go.
static TimeFields write_record(uint8_t* memory, const Work* work) {
    switch (work->kind) {
        case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL: {
            RECORD(Kernel);
            it->deviceId = work->device, it->name = work->name, it->graphNodeId = work->graph_node;
            it->gridX = (int)work->grid[0], it->blockX = (int)work->block[0];
            it->gridY = (int)work->grid[1], it->blockY = (int)work->block[1];
            it->gridZ = (int)work->grid[2], it->blockZ = (int)work->block[2];
            it->registersPerThread = (uint16_t)work->registers;
            it->staticSharedMemory = (int)work->static_shared;
            it->dynamicSharedMemory = (int)work->dynamic_shared;
            return TIMES(Kernel);
        }
        case CUPTI_ACTIVITY_KIND_MEMCPY: {
            RECORD(Memcpy);
            COPY();
            return TIMES(Memcpy);
        }
        case CUPTI_ACTIVITY_KIND_MEMCPY2: {
            RECORD(MemcpyPtoP);
            COPY();
            it->srcDeviceId = work->source_device, it->dstDeviceId = work->target_device;
            return TIMES(MemcpyPtoP);
        }
        case CUPTI_ACTIVITY_KIND_MEMSET: {
            RECORD(Memset);
            it->deviceId = work->device, it->value = work->type, it->bytes = work->bytes;
            it->memoryKind = (uint16_t)work->target_memory, it->graphNodeId = work->graph_node;
            return TIMES(Memset);
        }
        case CUPTI_ACTIVITY_KIND_SYNCHRONIZATION: {
            RECORD(Synchronization);
            it->type = work->type, it->cudaEventId = UINT32_MAX;
            return TIMES(Synchronization);
        }
        case CUPTI_ACTIVITY_KIND_MEMORY2: {
            RECORD(Memory);
            it->deviceId = work->device, it->memoryOperationType = work->type;
            it->memoryKind = work->target_memory;
            it->address = work->address, it->bytes = work->bytes;
            return (TimeFields){FIELD(Memory, timestamp), FIELD(Memory, timestamp)};
        }
        case CUPTI_ACTIVITY_KIND_RUNTIME:
        case CUPTI_ACTIVITY_KIND_DRIVER: {
            CUpti_ActivityAPI* it = (CUpti_ActivityAPI*)memory;
            it->kind = work->kind, it->cbid = work->type, it->correlationId = work->correlation;
            it->threadId = work->thread, it->returnValue = work->result;
            return TIMES(CUpti_ActivityAPI);
        }
        default: {
            RECORD(GraphTrace);
            it->deviceId = work->device, it->graphId = work->type;
            return TIMES(GraphTrace);
        }
    }
}
