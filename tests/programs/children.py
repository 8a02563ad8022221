"""Starts a child in each way that multiprocessing has. Each marks its way, and ends abruptly."""

import multiprocessing
import os

import nvtx


def child(name, crashes):
    nvtx.push_range(name)
    nvtx.pop_range()
    os.abort() if crashes else os._exit(0)


if __name__ == "__main__":
    nvtx.mark("parent")
    for method in ("fork", "spawn", "forkserver"):
        for crashes in (False, True):
            process = multiprocessing.get_context(method).Process(
                target=child, args=(method, crashes)
            )
            process.start()
            process.join()
