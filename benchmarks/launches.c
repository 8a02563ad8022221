// Launches COUNT kernels through the runtime, as a training step would: 60 symbols of 80 to 380
// bytes, in 300 shapes. Prints its resident kilobytes after each tenth.
#include <unistd.h>

#include "machine.h"

enum { kSymbols = 60, kShapes = 300 };

static void print_resident_size(void) {
    long pages = 0;
    FILE* file = fopen("/proc/self/statm", "r");
    if (fscanf(file, "%*d %ld", &pages) == 1) printf("%ld\n", pages * sysconf(_SC_PAGESIZE) / 1024);
    fclose(file);
}

int main(int argc, char** argv) {
    if (argc != 2) return 2;
    static char symbols[kSymbols][400];
    for (int i = 0; i < kSymbols; ++i) {
        snprintf(symbols[i], sizeof symbols[i], "_ZN2at6native%d%0*dEv", 65 + 5 * i, 65 + 5 * i, i);
    }
    cuInit(0);
    const long count = atol(argv[1]);
    uint64_t duration = 1;
    for (long i = 1; i <= count; ++i) {
        const unsigned shape = (unsigned)(i % kShapes);
        const char* symbol = symbols[shape % kSymbols];
        Call call = begin_call(CUPTI_CB_DOMAIN_RUNTIME_API,
                               CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000, symbol);
        end_call(&call, cuLaunchKernel((CUfunction)symbol, 1 + shape, 1, 1, 128, 1, 1, 0, NULL,
                                       (void*[]){&duration}, NULL));
        if (i % (count / 10) == 0) print_resident_size();
    }
    return 0;
}
