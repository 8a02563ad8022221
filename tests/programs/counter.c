// Emits ranges on two threads until killed, inside one that never ends. Each range's payload is
// its number. How many each thread has finished is kept in a mapped file, which outlives a kill.
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static volatile int64_t* finished;

static void* count(void* argument) {
    const long thread = (long)argument;
    nvtxEventAttributes_t event = {.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = thread ? "startend" : "pushpop",
                                   .payloadType = NVTX_PAYLOAD_TYPE_INT64};
    for (;; finished[thread] = ++event.payload.llValue) {
        if (thread) {
            nvtxRangeEnd(nvtxRangeStartEx(&event));
        } else {
            nvtxRangePushEx(&event);
            nvtxRangePop();
        }
        // Flat out at first, so that kills land inside the recorder; then gently, to stay small.
        if (event.payload.llValue > 100000) usleep(1000);
    }
    return NULL;
}

int main(int argc, char** argv) {
    const int fd = argc == 2 ? open(argv[1], O_RDWR | O_CREAT | O_TRUNC, 0666) : -1;
    if (ftruncate(fd, 2 * sizeof *finished)) return 99;
    finished = mmap(NULL, 2 * sizeof *finished, PROT_WRITE, MAP_SHARED, fd, 0);
    nvtxRangePushA("never ends");
    printf("%d\n", getpid());
    fflush(stdout);
    pthread_t other;
    pthread_create(&other, NULL, count, (void*)1);
    count(NULL);
}
