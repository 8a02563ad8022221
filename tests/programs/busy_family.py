"""Threads, forks, spawns and takes signals all at once, and prints only what must never vary."""

import errno
import multiprocessing
import os
import queue
import select
import signal
import subprocess
import threading
import time


def square(number):
    return number * number


def pass_along(inbox, outbox):
    while (item := inbox.get()) is not None:
        time.sleep(0.0005)
        outbox.put(item + 1)
    outbox.put(None)


def outlast_threads(others):
    """A thread that has been joined lives a moment longer, and could still take a signal."""
    deadline = time.monotonic() + 2
    while set(os.listdir("/proc/self/task")) - others and time.monotonic() < deadline:
        time.sleep(0.005)


def main():
    threads_at_start = set(os.listdir("/proc/self/task"))
    print("handlers", [str(signal.getsignal(it)) for it in sorted(signal.valid_signals())])
    print("blocked", signal.pthread_sigmask(signal.SIG_BLOCK, []))
    boxes = [queue.Queue() for _ in range(5)]
    for index in range(4):
        threading.Thread(target=pass_along, args=boxes[index : index + 2]).start()
    alarms = []
    signal.signal(signal.SIGALRM, lambda *_: alarms.append(1))
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)

    statuses = []
    for number in range(30):
        for item in range(10):
            boxes[0].put(item)
        if (child := os.fork()) == 0:
            select.select([], [], [], 0.002)
            os._exit(number)
        statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        statuses.append(subprocess.call(["sh", "-c", "kill -TERM $$"]))
    boxes[0].put(None)
    print(statuses, sum(iter(boxes[-1].get, None)), bool(alarms))
    signal.setitimer(signal.ITIMER_REAL, 0)

    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            print(method, pool.map(square, range(5)))
    outlast_threads(threads_at_start)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    os.kill(os.getpid(), signal.SIGUSR1)  # kills the job if any other thread would take it
    time.sleep(0.05)
    print(signal.sigwait([signal.SIGUSR1]), threading.active_count())
    try:
        os.read(999, 1)
    except OSError as error:
        print(errno.errorcode[error.errno])
    raise SystemExit(3)


if __name__ == "__main__":
    main()
