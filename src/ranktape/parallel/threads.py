"""A pool of threads, which need no time to start and no libraries of their own."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ranktape.parallel.tasks import Task


class ThreadPool:
    def __init__(self, size: int) -> None:
        self.width = 2 * size
        self._executor = ThreadPoolExecutor(size)

    def submit(self, function: Callable[[Task], object], task: Task) -> Future[Any]:
        return self._executor.submit(function, task)

    def result(self, ticket: Future[Any]) -> Any:
        return ticket.result()

    def close(self) -> None:
        """Waits for the tasks under way, since a thread cannot be killed."""
        self._executor.shutdown(cancel_futures=True)
