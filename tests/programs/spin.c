// Spends a second and a half of CPU in main > outer > inner.
#include <time.h>

static volatile long counter;

__attribute__((noinline)) static void inner(void) {
    for (volatile int i = 0; i < 1000000; i = i + 1) counter = counter + 1;
    clock();
}

__attribute__((noinline)) static void outer(void) {
    while (clock() < 3 * CLOCKS_PER_SEC / 2) inner();
}

int main(void) {
    outer();
    return 0;
}
