#include "cuda/devices.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

#include "cuda/abi.h"
#include "tape/tape.h"

namespace ranktape::cuda {
namespace {

struct {
    RANKTAPE_DRIVER_FUNCTIONS(RANKTAPE_POINTER_TO)
} driver;

bool described;
pthread_t describer;

template <class Function, class... Arguments>
bool answers(Function* function, Arguments... arguments) {
    return function && function(arguments...) == kSuccess;
}

void add_uuid(Text& fact, int device) {
    Uuid uuid;
    if (!answers(driver.cuDeviceGetUuid_v2, &uuid, device) &&
        !answers(driver.cuDeviceGetUuid, &uuid, device)) {
        return;
    }
    fact.next_field().add("uuid=");
    for (size_t i = 0; i < sizeof uuid.bytes; ++i) {
        char digits[3];
        snprintf(digits, sizeof digits, "%02x", uuid.bytes[i]);
        fact.add(i >= 4 && i <= 10 && i % 2 == 0 ? "-" : "").add(digits);
    }
}

void describe_device(int number) {
    int device, count, major, minor;
    if (!answers(driver.cuDeviceGet, &device, number)) return;
    Text fact(1024);
    fact.add("device").next_field().add("device=").add_signed(number);
    add_uuid(fact, device);
    char text[256] = "";
    if (answers(driver.cuDeviceGetName, text, int(sizeof text - 1), device)) {
        fact.next_field().add("name=").add(text);
    }
    if (answers(driver.cuDeviceGetPCIBusId, text, int(sizeof text - 1), device)) {
        fact.next_field().add("bus=").add(text);
    }
    if (size_t bytes; answers(driver.cuDeviceTotalMem_v2, &bytes, device)) {
        fact.next_field().add("memory_bytes=").add_unsigned(bytes);
    }
    if (answers(driver.cuDeviceGetAttribute, &count, DeviceAttribute::multiprocessors, device)) {
        fact.next_field().add("sm_count=").add_signed(count);
    }
    if (answers(driver.cuDeviceGetAttribute, &major, DeviceAttribute::major, device) &&
        answers(driver.cuDeviceGetAttribute, &minor, DeviceAttribute::minor, device)) {
        fact.next_field().add("compute_capability=").add_signed(major).add('.').add_signed(minor);
    }
    tape::write_fact(fact);
}

}  // namespace

void bind_driver() {
    if (void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
#define RANKTAPE_BIND(symbol, ...) RANKTAPE_LOOK_UP(driver, symbol);
        RANKTAPE_DRIVER_FUNCTIONS(RANKTAPE_BIND)
#undef RANKTAPE_BIND
    }
    dlerror();
}

void describe_devices() {
    if (described) return;
    __atomic_store_n(&describer, pthread_self(), __ATOMIC_RELAXED);
    int count = 0;
    described = answers(driver.cuDeviceGetCount, &count);
    for (int number = 0; described && number < count; ++number) describe_device(number);
    __atomic_store_n(&describer, pthread_t(), __ATOMIC_RELAXED);
}

bool is_describing_devices() {
    const pthread_t thread = __atomic_load_n(&describer, __ATOMIC_RELAXED);
    return __builtin_expect(thread != pthread_t(), false) && thread == pthread_self();
}

}  // namespace ranktape::cuda
