// Emits COUNT NVTX ranges, nine inside each tenth, as fast as it can. Prints the nanoseconds that
// each cost, and the wall clock when it finished.
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static const char* const kInner[] = {"op_0", "op_1", "op_2", "op_3", "op_4",
                                     "op_5", "op_6", "op_7", "op_8"};

static long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(int argc, char** argv) {
    if (argc != 2) return 2;
    const long count = atol(argv[1]);
    nvtxMarkA("the profiler starts here");
    const long long began = now_ns();
    for (long emitted = 0; emitted < count; emitted += 10) {
        nvtxRangePushA("step");
        for (size_t i = 0; i < sizeof kInner / sizeof *kInner; ++i) {
            nvtxRangePushA(kInner[i]);
            nvtxRangePop();
        }
        nvtxRangePop();
    }
    const long long ended = now_ns();
    printf("result %f %lld\n", (double)(ended - began) / (double)count, ended);
    return 0;
}
