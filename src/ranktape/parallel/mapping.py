"""Maps a function over tasks. What no other process can do is done in this one."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from ranktape.parallel.resources import Resources
from ranktape.parallel.tasks import OutOfReach, Task

Made = TypeVar("Made")

_WORTH_A_POOL_S = 3  # its processes take a second to start
_MAX_THREADS = 2  # more would wait for Python's lock


class Pool(Protocol):
    @property
    def width(self) -> int:
        """How many tasks are kept waiting, so that no worker idles."""

    def submit(self, function: Callable[[Task], object], task: Task) -> Any: ...

    def result(self, ticket: Any) -> Any:
        """Raises what the task raised, or OutOfReach."""

    def close(self) -> None: ...


class Workers:
    """Holds processes and connections only while a map is under way."""

    def __init__(
        self, resources: Resources | None = None, say: Callable[[str], None] | None = None
    ) -> None:
        """With no resources, all is done in this process."""
        self.resources = resources or Resources()
        self._is_alone, self._say = resources is None, say
        self._has_explained = False

    @property
    def are_remote(self) -> bool:
        return self.resources.scheduler is not None

    def would_share(self, tasks: int, seconds: float) -> bool:
        """Whether `map` would use other processes for work that takes one core about this long."""
        if self.are_remote:
            return tasks > 0
        is_large = tasks > 1 and seconds > _WORTH_A_POOL_S
        return is_large and not self._is_alone and self.resources.at_once > 1

    def map(
        self,
        function: Callable[[Task], Made],
        tasks: Iterable[Task],
        count: int,
        seconds: float,
        here: Callable[[Task], Made] | None = None,
        are_brief: bool = False,
    ) -> Iterator[Made]:
        """In order. A task may run twice. `here` takes the function's place in this process.

        Tasks that `are_brief`, about a second each, may run on threads.
        """
        here, tasks = here or function, iter(tasks)
        if not self.would_share(count, seconds):
            yield from map(here, tasks)
            return
        with contextlib.closing(self._open(count, are_brief)) as pool:
            sent: deque[tuple[Task, Any]] = deque()
            while True:
                for task in itertools.islice(tasks, max(pool.width - len(sent), 0)):
                    sent.append((task, pool.submit(function, task)))
                if not sent:
                    return
                task, ticket = sent.popleft()
                try:
                    made = pool.result(ticket)
                except OutOfReach as reason:
                    self._explain(reason)
                    made = here(task)
                yield made

    def _open(self, count: int, are_brief: bool) -> Pool:
        if self.resources.scheduler is not None:
            from ranktape.parallel.cluster import Cluster

            return Cluster(self.resources.scheduler, self._say)
        size = min(self.resources.at_once, count)
        if are_brief and size <= _MAX_THREADS:
            from ranktape.parallel.threads import ThreadPool

            return ThreadPool(size)
        from ranktape.parallel.local import LocalPool

        return LocalPool(size)

    def _explain(self, reason: OutOfReach) -> None:
        if self._say and not self._has_explained:
            self._say(f"some of the work is done in this process, since {reason}.")
        self._has_explained = True
