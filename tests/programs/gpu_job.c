// A CUDA job that does what its arguments say, in order: gpu_job launch fill 1000 sync exit 3
// Its runtime calls work through the driver, as the real runtime's do. Python may load it too.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "machine.h"
#include "nccl_ranges.h"
#include "other_profiler.h"

#define IS(text) !strcmp(verb, text)
#define NUMBER() strtoull(*word++, NULL, 0)
#define RUNTIME(name, kernel, ...)                                                            \
    do {                                                                                      \
        Call call =                                                                           \
            begin_call(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_##name, kernel); \
        end_call(&call, __VA_ARGS__);                                                         \
    } while (0)

static CUgraph graph;
static CUdeviceptr address;
static CUpti_SubscriberHandle other;
static __thread CUstream stream;

static CUresult driver_launch(const char* name, uint64_t duration, unsigned blocks) {
    return cuLaunchKernel((CUfunction)name, blocks, 2, 3, 128, 4, 5, 512, stream,
                          (void*[]){&duration}, NULL);
}

static void launch(const char* name, uint64_t duration) {
    RUNTIME(cudaGetDevice_v3020, NULL, CUDA_SUCCESS);
    RUNTIME(cudaLaunchKernel_v7000, name, driver_launch(name, duration, 10));
}

// As PyTorch's watchdog does for each collective that is pending.
static void* keep_polling(void* event) {
    for (;; sleep_ns(20000000)) RUNTIME(cudaEventQuery_v3020, NULL, cuEventQuery(event));
    return NULL;
}

static void start_polling(void) {
    CUevent event;
    pthread_t watchdog;
    cuEventCreate(&event, 0);
    cuEventRecord(event, stream);
    pthread_create(&watchdog, NULL, keep_polling, event);
}

static size_t taken_bytes(void) {
    size_t free_bytes, total;
    cuMemGetInfo(&free_bytes, &total);
    return total - free_bytes;
}

static void call_recorder(const char* name) {
    ((void (*)(void))dlsym(dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW), name))();
}

char** act(char** word);

static void* act_on_thread(void* word) { return act(word); }

// Each thread acts out the words up to `join`.
static char** in_threads(size_t count, char** word) {
    pthread_t threads[count];
    for (size_t i = 0; i < count; ++i) pthread_create(&threads[i], NULL, act_on_thread, word);
    void* rest = word;
    for (size_t i = 0; i < count; ++i) pthread_join(threads[i], &rest);
    return rest;
}

// The child goes on with the arguments; the parent waits for it and skips to after `parent`.
static char** fork_here(char** word) {
    const pid_t child = fork();
    if (child == 0) return word;
    int status;
    waitpid(child, &status, 0);
    forbid(status != 0, "a child that failed");
    while (*word && strcmp(*word++, "parent")) continue;
    return word;
}

// clang-format off
static char** use_cuda(const char* verb, char** word) {
    if (IS("init")) cuInit(0);
    else if (IS("device")) cuCtxSetCurrent((CUcontext)(uintptr_t)(NUMBER() + 1));
    else if (IS("launch")) { const char* name = *word++; launch(name, NUMBER()); }
    else if (IS("launches")) { const char* name = *word++; for (uint64_t n = NUMBER(); n; --n) launch(name, 100); }
    else if (IS("driver_launch")) { const char* name = *word++; driver_launch(name, NUMBER(), 10); }
    else if (IS("bad_launch")) RUNTIME(cudaLaunchKernel_v7000, "bad", driver_launch("bad", 1, 0));
    else if (IS("endless")) launch(*word++, NEVER);
    else if (IS("sync")) RUNTIME(cudaDeviceSynchronize_v3020, NULL, cuCtxSynchronize());
    else if (IS("stream")) stream = (CUstream)(uintptr_t)NUMBER();
    else if (IS("stream_sync")) RUNTIME(cudaStreamSynchronize_v3020, NULL, cuStreamSynchronize(stream));
    else if (IS("item")) RUNTIME(cudaMemcpyAsync_v3020, NULL, cuMemcpyDtoH(NULL, address, 4));
    else if (IS("poll")) start_polling();
    else if (IS("is_capturing")) RUNTIME(cudaStreamIsCapturing_v10000, NULL, CUDA_SUCCESS);
    else if (IS("memory")) printf("%zu\n", taken_bytes());
    else if (IS("malloc")) RUNTIME(cudaMalloc_v3020, NULL, cuMemAlloc(&address, NUMBER()));
    else if (IS("free")) RUNTIME(cudaFree_v3020, NULL, cuMemFree(address));
    else if (IS("copy")) RUNTIME(cudaMemcpy_v3020, NULL, cuMemcpyHtoD(address, "", NUMBER()));
    else if (IS("memset")) RUNTIME(cudaMemset_v3020, NULL, cuMemsetD8(address, 7, NUMBER()));
    else if (IS("reset")) RUNTIME(cudaDeviceReset_v3020, NULL, cuDevicePrimaryCtxReset(0));
    else if (IS("capture")) RUNTIME(cudaStreamBeginCapture_v10000, NULL, cuStreamBeginCapture(NULL, 0));
    else if (IS("end_capture")) RUNTIME(cudaStreamEndCapture_v10000, NULL, cuStreamEndCapture(NULL, &graph));
    else if (IS("replay")) RUNTIME(cudaGraphLaunch_v10000, NULL, cuGraphLaunch((CUgraphExec)graph, NULL));
    else if (IS("replays")) for (uint64_t n = NUMBER(); n; --n) cuGraphLaunch((CUgraphExec)graph, NULL);
    else if (IS("profiler_start")) RUNTIME(cudaProfilerStart_v4000, NULL, CUDA_SUCCESS);
    else if (IS("profiler_stop")) RUNTIME(cudaProfilerStop_v4000, NULL, CUDA_SUCCESS);
    else if (IS("correlation")) __atomic_store_n(&machine.last_correlation, NUMBER(), __ATOMIC_RELAXED);
    else if (IS("set_clock")) __atomic_store_n(&machine.clock_shift_ns, NUMBER(), __ATOMIC_RELAXED);
    else return NULL;
    return word;
}

static char** use_others(const char* verb, char** word) {
    if (IS("push")) nvtxRangePushA(*word++);
    else if (IS("pop")) nvtxRangePop();
    else if (IS("mark")) nvtxMarkA(*word++);
    else if (IS("nccl_init")) { const uint64_t id = NUMBER(), size = NUMBER(); nccl_init(id, size, NUMBER()); }
    else if (IS("nccl")) { const char* name = *word++; const uint64_t id = NUMBER(), bytes = NUMBER(); nccl_call(name, id, bytes, NUMBER()); }
    else if (IS("nccl_push")) nccl_push(*word++, NULL);
    else if (IS("nccl_pop")) nvtxDomainRangePop(nccl());
    else if (IS("lend")) call_recorder("ranktape_lend_cupti");
    else if (IS("reclaim")) call_recorder("ranktape_reclaim_cupti");
    else if (IS("other_subscribe")) puts((other = subscribe_other_profiler()) ? "subscribed" : "refused");
    else if (IS("other_start")) start_other_profiler(true);
    else if (IS("other_start_cpu")) start_other_profiler(false);
    else if (IS("other_finalize")) CUPTI(cuptiFinalize)();
    else if (IS("thread_ids")) printf("%d\n", thread_id_type());
    else if (IS("other_stop")) printf("%ld kernels\n", stop_other_profiler());
    else return NULL;
    return word;
}

char** act(char** word) {
    for (char** rest; *word; fflush(stdout)) {
        const char* verb = *word++;
        if ((rest = use_cuda(verb, word)) || (rest = use_others(verb, word))) word = rest;
        else if (IS("threads")) { const size_t count = NUMBER(); word = in_threads(count, word); }
        else if (IS("join")) break;
        else if (IS("fork")) word = fork_here(word);
        else if (IS("exec")) execv("/proc/self/exe", word - 1);
        else if (IS("sleep")) sleep_ns(NUMBER() * 1000000);
        else if (IS("say")) puts(*word++);
        else if (IS("wait")) getchar();
        else if (IS("kill")) raise(SIGKILL);
        else if (IS("exit")) exit((int)NUMBER());
        else if (IS("_exit")) _exit((int)NUMBER());
        else forbid(true, verb);
    }
    return word;
}
// clang-format on

int main(int argc, char** argv) {
    (void)argc;
    act(argv + 1);
    return 0;
}
