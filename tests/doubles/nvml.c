// A double for libnvidia-ml.so.1, with the driver double's two GPUs. FAKE_NVML lists faults.
#define _GNU_SOURCE
#include <nvml.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "faults.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
#define SETTING(name) setting("FAKE_NVML", #name)
#define INSTANCE 0x40  // added to a GPU's number for its one MIG instance

struct nvmlGpmSample_st {
    double seconds;
};

static long long utilisation_calls;

static unsigned number_of(nvmlDevice_t device) { return (unsigned)(uintptr_t)device - 1; }

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// From some sample of GPU 1 on, it fails with `later`, or the library hangs or crashes.
static nvmlReturn_t health(nvmlDevice_t device) {
    if (number_of(device) != 1 || utilisation_calls <= SETTING(after)) return NVML_SUCCESS;
    while (SETTING(hang)) pause();
    if (SETTING(crash)) raise(SIGKILL);
    return (nvmlReturn_t)SETTING(later);
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) { return (nvmlReturn_t)SETTING(init); }
nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned size) {
    snprintf(version, size, "580.0.0");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* count) {
    *count = 2;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned number, nvmlDevice_t* device) {
    *device = (nvmlDevice_t)(uintptr_t)(number + 1);
    return number == 1 ? (nvmlReturn_t)SETTING(second) : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned size) {
    const unsigned byte = 0xa0 + number_of(device), pair = byte * 0x101;
    snprintf(uuid, size, "%s-%04x%04x-%04x-%04x-%04x-%04x%04x%04x",
             number_of(device) >= INSTANCE ? "MIG" : "GPU", pair, pair, pair, pair, pair, pair,
             pair, pair);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char* name, unsigned size) {
    snprintf(name, size, "%s", getenv("FAKE_GPU_NAME") ?: "Simulated GPU");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int* major, int* minor) {
    *major = SETTING(no_gpm) ? 8 : 9, *minor = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t* pci) {
    *pci = (nvmlPciInfo_t){.bus = 0x10 + number_of(device)};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetVirtualizationMode(nvmlDevice_t device,
                                             nvmlGpuVirtualizationMode_t* mode) {
    *mode =
        SETTING(virtual) ? NVML_GPU_VIRTUALIZATION_MODE_VGPU : NVML_GPU_VIRTUALIZATION_MODE_NONE;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned* current, unsigned* pending) {
    *current = *pending = SETTING(mig) && number_of(device) == 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned* count) {
    *count = 7;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index,
                                                 nvmlDevice_t* instance) {
    *instance = (nvmlDevice_t)((uintptr_t)device + INSTANCE);
    return index ? NVML_ERROR_NOT_FOUND : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned* id) {
    *id = 3;
    return number_of(device) >= INSTANCE ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
    *memory = (nvmlMemory_t){.total = 80ull << 30, .used = (3ull << 30) + (512 << 20)};
    return health(device);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t* memory) {
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    memory->total = 80ull << 30, memory->used = 3ull << 30;
    return health(device);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* rates) {
    if (SETTING(mig) && number_of(device) != 1) return NVML_ERROR_NOT_SUPPORTED;
    usleep((useconds_t)SETTING(slow_ms) * 1000);
    if (number_of(device) == 1) ++utilisation_calls;
    *rates = (nvmlUtilization_t){.gpu = 90 + number_of(device), .memory = 40};
    return health(device);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* milliwatts) {
    *milliwatts = 300000;
    return SETTING(virtual) ? NVML_ERROR_NOT_SUPPORTED : health(device);
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned* clock) {
    *clock = type == NVML_CLOCK_SM ? 1980 : type == NVML_CLOCK_MEM ? 2619 : 0;
    return health(device);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
                                      unsigned* degrees) {
    *degrees = 61;
    return SETTING(virtual) ? NVML_ERROR_NOT_SUPPORTED : health(device);
}

nvmlReturn_t nvmlDeviceGetCurrentClocksEventReasons(nvmlDevice_t device,
                                                    unsigned long long* reasons) {
    *reasons = number_of(device) ? nvmlClocksEventReasonSwThermalSlowdown
                                 : nvmlClocksEventReasonSwPowerCap;
    return health(device);
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t counter,
                                         unsigned* kilobytes) {
    usleep(20000);
    *kilobytes = counter == NVML_PCIE_UTIL_TX_BYTES ? 1000 : 2000;
    return health(device);
}

// The links send 1 MiB a second, and receive 2.
nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t* values) {
    for (nvmlFieldValue_t* it = values; it < values + count; ++it) {
        const unsigned link = it->fieldId - NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX;
        it->nvmlReturn = NVML_SUCCESS;
        if (it->fieldId == NVML_FI_DEV_POWER_INSTANT && !SETTING(no_gpm) && !SETTING(virtual)) {
            it->valueType = NVML_VALUE_TYPE_UNSIGNED_INT, it->value.uiVal = 350500;
        } else if (link < 2 && it->scopeId == UINT32_MAX && !SETTING(no_nvlink)) {
            it->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
            it->value.ullVal = (unsigned long long)(seconds() * 1024 * (1 + link));
        } else {
            it->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
        }
    }
    return health(device);
}

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t* support) {
    if (support->version != NVML_GPM_SUPPORT_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    support->isSupportedDevice = !SETTING(no_gpm);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t* sample) {
    *sample = calloc(1, sizeof **sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
    sample->seconds = seconds();
    return SETTING(gpm) ? (nvmlReturn_t)SETTING(gpm) : health(device);
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t device, unsigned id, nvmlGpmSample_t sample) {
    return id == 3 && number_of(device) == 0 ? nvmlGpmSampleGet(device, sample)
                                             : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t* query) {
    if (query->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (query->sample2->seconds - query->sample1->seconds <= 0.1) abort();
    for (nvmlGpmMetric_t* it = query->metrics; it < query->metrics + query->numMetrics; ++it) {
        const unsigned id = it->metricId;
        const int is_link = id == NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC ||
                            id == NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC;
        it->value = id == NVML_GPM_METRIC_SM_UTIL                   ? 55
                    : id == NVML_GPM_METRIC_SM_OCCUPANCY            ? 25
                    : id == NVML_GPM_METRIC_ANY_TENSOR_UTIL         ? 35
                    : id == NVML_GPM_METRIC_DRAM_BW_UTIL            ? 15
                    : id == NVML_GPM_METRIC_PCIE_TX_PER_SEC         ? 3
                    : id == NVML_GPM_METRIC_PCIE_RX_PER_SEC         ? 4
                    : id == NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC ? 1
                                                                    : 2;
        it->nvmlReturn = is_link && SETTING(no_nvlink) ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
        if (it->nvmlReturn) it->value = 0;
    }
    return NVML_SUCCESS;
}
