// Blocks for 20 ms or more in each of many libc calls, a known number of times.
#define _GNU_SOURCE
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const struct timespec kNap = {0, 40000000};
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static sem_t semaphore;
static int ends[2];

static void* release_each(void* unused) {
    nanosleep(&kNap, NULL);
    if (write(ends[1], "x", 1) != 1) _exit(1);
    nanosleep(&kNap, NULL);
    send(ends[1], "x", 1, 0);
    nanosleep(&kNap, NULL);
    pthread_mutex_lock(&mutex);
    pthread_cond_signal(&condition);
    pthread_mutex_unlock(&mutex);
    nanosleep(&kNap, NULL);
    pthread_mutex_lock(&mutex);
    sem_post(&semaphore);
    nanosleep(&kNap, NULL);
    pthread_mutex_unlock(&mutex);
    nanosleep(&kNap, NULL);
    return unused;
}

int main(void) {
    for (int i = 0; i < 3; ++i) usleep(30000);
    for (int i = 0; i < 2; ++i) poll(NULL, 0, 30);
    select(0, NULL, NULL, NULL, &(struct timeval){0, 30000});
    epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 30);

    char byte;
    pthread_t thread;
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    sem_init(&semaphore, 0, 0);
    pthread_mutex_lock(&mutex);
    pthread_create(&thread, NULL, release_each, NULL);
    if (read(ends[0], &byte, 1) != 1 || recv(ends[0], &byte, 1, 0) != 1) return 1;
    pthread_cond_wait(&condition, &mutex);
    pthread_mutex_unlock(&mutex);
    sem_wait(&semaphore);
    pthread_mutex_lock(&mutex);
    pthread_join(thread, NULL);

    const pid_t child = fork();
    if (child == 0) {
        for (const clock_t began = clock(); clock() - began < CLOCKS_PER_SEC / 20;) continue;
        _exit(0);
    }
    return waitpid(child, NULL, 0) != child;
}
