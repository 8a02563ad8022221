// Makes each of NVTX's core calls once, and prints the depths that pushes and pops return.
#define _GNU_SOURCE
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static nvtxEventAttributes_t named(const char* name) {
    return (nvtxEventAttributes_t){.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = name};
}

static void* end_on_another_thread(void* id) {
    nvtxNameOsThreadW((uint32_t)gettid(), L"hélper");
    nvtxRangeEnd(*(nvtxRangeId_t*)id);
    return NULL;
}

static void default_domain(void) {
    printf("%d ", nvtxRangePushA("outer"));
    printf("%d ", nvtxRangePushW(L"wide é \U0001F600"));
    nvtxMarkA("mark");
    nvtxMarkW(L"wide mark");
    printf("%d ", nvtxRangePop());
    printf("%d ", nvtxRangePop());
    printf("%d\n", nvtxRangePop() < 0);

    nvtxRangeId_t first = nvtxRangeStartA("first"), second = nvtxRangeStartW(L"second");
    pthread_t thread;
    pthread_create(&thread, NULL, end_on_another_thread, &first);
    pthread_join(thread, NULL);
    nvtxRangeEnd(second);
}

static void own_domain(void) {
    nvtxDomainHandle_t domain = nvtxDomainCreateA("library");
    nvtxDomainNameCategoryA(domain, 7, "in domain");
    nvtxNameCategoryW(7, L"in default");
    nvtxEventAttributes_t event = named("styled");
    event.category = 7;
    event.colorType = NVTX_COLOR_ARGB;
    event.color = 0xff00ff00;
    nvtxMarkEx(&event);

    // Domains nest apart, so these two cross.
    event.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
    event.message.registered = nvtxDomainRegisterStringW(domain, L"registered");
    nvtxDomainRangePushEx(domain, &event);
    nvtxRangePushA("crossing");
    nvtxDomainRangePop(nvtxDomainCreateW(L"library"));
    nvtxRangePop();

    event = named("domain start");
    nvtxDomainRangeEnd(domain, nvtxDomainRangeStartEx(domain, &event));
    nvtxDomainDestroy(domain);
}

#define MARK_WITH(type, member, number)               \
    do {                                              \
        nvtxEventAttributes_t event = named(#type);   \
        event.payloadType = NVTX_PAYLOAD_TYPE_##type; \
        event.payload.member = number;                \
        nvtxMarkEx(&event);                           \
    } while (0)

int main(void) {
    nvtxNameOsThreadA((uint32_t)gettid(), "trainer");
    default_domain();
    own_domain();
    MARK_WITH(UNSIGNED_INT64, ullValue, UINT64_MAX);
    MARK_WITH(INT64, llValue, INT64_MIN);
    MARK_WITH(DOUBLE, dValue, 0.1);
    MARK_WITH(UNSIGNED_INT32, uiValue, UINT32_MAX);
    MARK_WITH(INT32, iValue, -5);
    MARK_WITH(FLOAT, fValue, 1.0f / 0.0f);
    nvtxMarkA(NULL);
    nvtxMarkEx(NULL);
    return 0;
}
