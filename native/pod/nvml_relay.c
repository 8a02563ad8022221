// Calls NVML for the sidecar, in the job's container: only there are its GPUs and their driver.
// The loader starts it. record/metrics/nvml_relay.py is the other end, and knows the calls' types.
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { kArguments = 4, kLibraryNotFound = 12, kFunctionNotFound = 13 };

// A call is followed by its buffers, and is answered with NVML's status and the same buffers.
struct Call {
    char name[64];
    struct {
        uint64_t value, buffer_bytes;  // with a buffer, its address is passed in place of `value`
    } arguments[kArguments];
};

typedef int32_t (*Function)(uint64_t, uint64_t, uint64_t, uint64_t);

static const struct sockaddr_un kAddress = {AF_UNIX, "/ranktape/data/nvml"};
static uint64_t buffers[kArguments][1 << 14];

static void receive(int peer, void* data, size_t size) {
    if (size && recv(peer, data, size, MSG_WAITALL) != (ssize_t)size) _exit(0);
}

static void answer(int peer, const void* data, size_t size) {
    if (size && send(peer, data, size, MSG_NOSIGNAL) != (ssize_t)size) _exit(0);
}

static int only_reads(const char* name) {
    return !strncmp(name, "nvmlInit", 8) || !strncmp(name, "nvmlDeviceGet", 13) ||
           (!strncmp(name, "nvmlGpm", 7) && !strstr(name, "Set"));
}

static void serve(int peer) {
    void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    for (;;) {
        struct Call call;
        receive(peer, &call, sizeof call);
        call.name[sizeof call.name - 1] = 0;
        uint64_t words[kArguments];
        for (int i = 0; i < kArguments; ++i) {
            const uint64_t size = call.arguments[i].buffer_bytes;
            if (size > sizeof buffers[i]) _exit(1);
            receive(peer, buffers[i], size);
            words[i] = size ? (uintptr_t)buffers[i] : call.arguments[i].value;
        }
        int32_t status = library ? kFunctionNotFound : kLibraryNotFound;
        if (library && only_reads(call.name)) {
            const Function function = (Function)dlsym(library, call.name);
            if (function) status = function(words[0], words[1], words[2], words[3]);
        }
        answer(peer, &status, sizeof status);
        for (int i = 0; i < kArguments; ++i) {
            answer(peer, buffers[i], call.arguments[i].buffer_bytes);
        }
    }
}

// In place of main, whose start-up code would need the glibc that this was built with.
#if defined(__x86_64__)
__attribute__((force_align_arg_pointer))
#endif
__attribute__((noreturn)) void _start(void) {
    signal(SIGCHLD, SIG_IGN);
    umask(0);  // the sidecar may be another user
    unlink(kAddress.sun_path);
    const int server = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(server, (const struct sockaddr*)&kAddress, sizeof kAddress) || listen(server, 8)) {
        _exit(1);
    }
    // Each sampler gets a process of its own, since a failing driver may never return.
    for (int peer; (peer = accept(server, NULL, NULL)) >= 0; close(peer)) {
        if (fork() == 0) serve(peer);
    }
    _exit(1);
}
