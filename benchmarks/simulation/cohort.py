"""The hosts and GPUs of ranks that run the same program.

Every time is an array with a column for each rank and a row for each *world*. Worlds share their
noise and differ in the size of the fault, so one pass prices many sizes. The first is traced.
"""

import contextlib
import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .noise import US, Floats, Jitter
from .trace import MAIN_THREAD, Event, GpuWork, HostRange, Sends, Trace

COMPUTE_STREAM = 7

_RANGE_NS = 2 * US  # to enter or leave one
_CALL_NS = 7 * US
_LAUNCH_LATENCY_NS = 3 * US
_BETWEEN_KERNELS_NS = 1.2 * US
_WAKE_UP_NS = 6 * US

# Runs on the GPU, given when it was submitted, its correlation id and its graph node.
Node = Callable[[Floats, int, int | None], None]


class Cohort:
    def __init__(
        self, ranks: NDArray[np.intp], worlds: int, jitter: Jitter, trace: Trace | None
    ) -> None:
        self.ranks = ranks
        self.jitter = jitter
        self.thread = MAIN_THREAD
        self.now: Floats = np.zeros((worlds, len(ranks)))  # the host's; never changed in place
        self.tails = {COMPUTE_STREAM: self.now}  # when each stream's work ends
        self._trace = trace
        self._chosen = np.ones(len(ranks), bool)
        self._traced: NDArray[np.bool_] | slice = slice(None)
        self._queue: deque[Floats] = deque()  # the ends of the latest launches
        self._depths: Counter[tuple[int, str]] = Counter()
        self._correlations = itertools.count(1)
        self._graph: list[Node] | None = None

    def note_sends(self, sends: Sends) -> None:
        if self._trace is not None:
            self._trace.sends.append(sends)

    def work(self, ns: float) -> None:
        self.now = self.now + ns * next(self.jitter.host)

    def stall(self, ns: Floats) -> None:
        self.now = self.now + ns

    @contextlib.contextmanager
    def range(self, kind: str, name: str, **fields: Any) -> Iterator[None]:
        self.now = self.now + _RANGE_NS
        event, key = None, (self.thread, kind)
        if self._trace is not None:
            what = HostRange(kind, name, self.thread, self._depths[key], **fields)
            starts = self.now[0, self._traced]
            event = Event(what, self.ranks[self._traced], starts, starts)
            self._trace.host.append(event)
            self._depths[key] += 1
        yield
        self.now = self.now + _RANGE_NS
        if event:
            event.ends = self.now[0, self._traced]
            self._depths[key] -= 1

    @contextlib.contextmanager
    def only(self, chosen: NDArray[np.bool_], jitter: Jitter) -> Iterator[None]:
        """What runs inside leaves the other ranks, and everyone's later noise, untouched."""
        now, tails = self.now, dict(self.tails)
        kept = self._queue, self.jitter, self._chosen, self._traced
        self._queue, self.jitter = self._queue.copy(), jitter
        self._chosen = chosen = chosen & self._chosen
        self._traced = np.broadcast_to(chosen, now.shape)[0]
        yield
        self._queue, self.jitter, self._chosen, self._traced = kept
        self.now = np.where(chosen, self.now, now)
        self.tails = {key: np.where(chosen, self.tails[key], it) for key, it in tails.items()}

    def bound_queue(self, steps: float) -> None:
        """Called after the first step, which shows how many launches a step has."""
        self._queue = deque(self._queue, max(round(steps * len(self._queue)), 2))

    def call(self, function: str, **fields: Any) -> tuple[Floats, int]:
        """Submits work, once the queue has room. Gives when, and the correlation id."""
        correlation = next(self._correlations)
        with self.range("cuda_api", function, correlation=correlation, **fields):
            if len(self._queue) == self._queue.maxlen:
                self.now = np.maximum(self.now, self._queue[0])
            self.work(_CALL_NS)
            return self.now, correlation

    def launch(self, kernel: str, node: Node, function: str = "cudaLaunchKernel") -> None:
        if self._graph is None:
            node(*self.call(function, category="launch", kernel=kernel), None)
        else:
            self.call(function, category="captured", kernel=kernel)
            self._graph.append(node)

    def start_on(self, stream: int, submitted: Floats) -> Floats:
        """NCCL's streams also wait for the compute that was launched before."""
        free = self.tails[COMPUTE_STREAM]
        if stream != COMPUTE_STREAM:
            free = np.maximum(free, self.tails.get(stream, free))
        return np.maximum(submitted + _LAUNCH_LATENCY_NS, free + _BETWEEN_KERNELS_NS)

    def occupy(self, work: GpuWork, starts: Floats, ends: Floats) -> None:
        self.tails[work.stream] = ends
        self._queue.append(ends)
        if self._trace is not None:
            chosen = self._traced
            self._trace.gpu.append(
                Event(work, self.ranks[chosen], starts[0, chosen], ends[0, chosen])
            )

    def kernel(self, name: str, duration: Callable[[], Floats]) -> None:
        def node(submitted: Floats, correlation: int, graph_node: int | None) -> None:
            starts = self.start_on(COMPUTE_STREAM, submitted)
            work = GpuWork(name, COMPUTE_STREAM, correlation, graph_node)
            self.occupy(work, starts, starts + duration())

        self.launch(name, node)

    def copy(self, direction: str, size: int, ns: float) -> None:
        submitted, correlation = self.call("cudaMemcpyAsync")
        starts = self.start_on(COMPUTE_STREAM, submitted)
        work = GpuWork(direction, COMPUTE_STREAM, correlation, copied_bytes=size)
        self.occupy(work, starts, starts + ns * next(self.jitter.kernel))

    def wait_until(self, ends: Floats) -> None:
        """Holds back the compute stream, and not the host."""
        self.tails[COMPUTE_STREAM] = np.maximum(self.tails[COMPUTE_STREAM], ends)

    def wait_for(self, stream: int) -> None:
        if self._graph is None:
            self.wait_until(self.tails[stream])
        else:
            self._graph.append(lambda *_: self.wait_until(self.tails[stream]))

    def synchronize(self, function: str = "cudaStreamSynchronize") -> None:
        with self.range("cuda_api", function, correlation=next(self._correlations)):
            self.now = self.done
            self.work(_WAKE_UP_NS)

    @property
    def done(self) -> Floats:
        """When both the host and the GPU have finished all that was asked so far."""
        return np.maximum(self.now, self.tails[COMPUTE_STREAM])

    @contextlib.contextmanager
    def capturing(self, graph: list[Node]) -> Iterator[None]:
        self.synchronize("cudaDeviceSynchronize")
        self.call("cudaStreamBeginCapture")
        self._graph = graph
        yield
        self._graph = None
        self.call("cudaStreamEndCapture")

    def replay(self, graph: list[Node]) -> None:
        submitted, correlation = self.call("cudaGraphLaunch", category="launch")
        for number, node in enumerate(graph):
            node(submitted, correlation, 2 << 32 | number)
