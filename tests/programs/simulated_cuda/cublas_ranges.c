// The NVTX range that cuBLAS puts around a call.
#include <nvtx3/nvToolsExt.h>

static nvtxDomainHandle_t domain;

void begin_range(void) {
    if (!domain) domain = nvtxDomainCreateA("cuBLAS");
    const nvtxEventAttributes_t event = {.version = NVTX_VERSION,
                                         .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                         .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                         .message.ascii = "cublasSgemm_v2"};
    nvtxDomainRangePushEx(domain, &event);
}

void end_range(void) { nvtxDomainRangePop(domain); }
