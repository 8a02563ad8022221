// Holds a pod's namespaces until it is told to end. Built statically, it also stands for an image
// with no libc: with an argument, it exits with that status.
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static void leave(int number) { _exit(number != SIGTERM); }

int main(int count, char** arguments) {
    if (count > 1) return atoi(arguments[1]);
    signal(SIGTERM, leave);
    for (;;) pause();
}
