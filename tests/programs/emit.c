// A job that does what its arguments say, in order: emit push outer mark m pop exit 3
#define _GNU_SOURCE
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void ranges(long count) {
    for (long i = 0; i < count; ++i) {
        nvtxRangePushA("range");
        nvtxRangePop();
    }
}

// Each name is its number, so a reader can tell just which are missing.
static void numbered(long count) {
    for (long i = 0; i < count; ++i) {
        char name[24];
        snprintf(name, sizeof name, "%ld", i);
        nvtxRangePushA(name);
        nvtxRangePop();
    }
}

// The child goes on with the arguments; the parent waits for it and skips to after `parent`.
static char** fork_here(char** word) {
    const pid_t child = fork();
    if (child == 0) return word;
    waitpid(child, NULL, 0);
    while (*word && strcmp(*word++, "parent")) continue;
    return word;
}

static void daemonise(void) {
    if (fork()) _exit(0);
    setsid();
    if (fork()) _exit(0);
    for (int fd = 0; fd < 1024; ++fd) close(fd);
}

// Opens a file of the job's own under every descriptor that the recorder may have had.
static void take_descriptors(const char* path) {
    const int own = open(path, O_RDWR | O_CREAT, 0666);
    for (int fd = 3; fd < 300; ++fd) dup2(own, fd);
}

int main(int argc, char** word) {
    (void)argc;
    setvbuf(stdout, NULL, _IONBF, 0);
    for (++word; *word;) {
        const char* action = *word++;
#define ON(name) else if (!strcmp(action, name))
        // clang-format off
        if (!strcmp(action, "push")) nvtxRangePushA(*word++);
        ON("pop") nvtxRangePop();
        ON("mark") nvtxMarkA(*word++);
        ON("start") nvtxRangeStartA(*word++);
        ON("ranges") ranges(atol(*word++));
        ON("numbered") numbered(atol(*word++));
        ON("pushes") for (long n = atol(*word++); n > 0; --n) nvtxRangePushA("nested");
        ON("pops") for (long n = atol(*word++); n > 0; --n) nvtxRangePop();
        ON("sleep") usleep((useconds_t)atoi(*word++) * 1000);
        ON("pid") printf("%d\n", getpid());
        ON("await") for (int c; (c = getchar()) != '\n' && c != EOF;) continue;
        ON("pause") pause();
        ON("fork") word = fork_here(word);
        ON("parent") _exit(0);
        ON("daemonise") daemonise();
        ON("take_descriptors") take_descriptors(*word++);
        ON("exec") execv(*word, word);
        ON("exit") exit(atoi(*word));
        ON("_exit") _exit(atoi(*word));
        ON("raise") raise(atoi(*word++));
        else return 99;
        // clang-format on
    }
    return 0;
}
