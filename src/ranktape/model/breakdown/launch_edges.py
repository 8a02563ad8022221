"""How a host and its GPU hold each other up: one by launching late, the other by being awaited."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ranktape.arrays.grouping import BoolArray, IntArray, groups_of
from ranktape.arrays.intervals import NOTHING, Intervals
from ranktape.model.breakdown.time_slices import TimeSlice

_LINKS_IN_A_STEP, _MIN_LINKS_IN_A_STEP = 100, 10
_LINKS_IN_A_TRACK = 250_000
_USUAL_CALL_NS = 15_000


@dataclass(frozen=True)
class ThreadCalls:
    """The calls that may wait for a GPU, on any thread."""

    tids: IntArray
    spans: Intervals
    always_wait: BoolArray
    synchronises: BoolArray  # also for an event, a free or a copy into pageable memory
    launching: IntArray  # the threads that were seen to launch


@dataclass(frozen=True)
class CudaCalls:
    """Those of the threads that launch. A watchdog's calls hold up nothing."""

    spans: Intervals
    may_have_waited: BoolArray
    synchronises: BoolArray


@dataclass(frozen=True)
class CudaApiStats:
    """What can be told of a process's calls only from all of them."""

    threads: list[int]
    longest_usual_ns: int
    long_calls: int
    some_always_wait: bool

    def judge(self, calls: ThreadCalls) -> CudaCalls:
        is_counted = np.isin(calls.tids, self.threads)
        spans = calls.spans[is_counted]
        waited = calls.always_wait[is_counted] | (spans.ends - spans.starts > self.longest_usual_ns)
        return CudaCalls(spans, waited, calls.synchronises[is_counted])


class CudaApiCounter:
    """For each thread, how many calls had each length."""

    def __init__(self, loop_tid: int | None) -> None:
        self._threads = set() if loop_tid is None else {loop_tid}
        self._waiting: set[int] = set()
        self._lengths: dict[int, tuple[IntArray, IntArray]] = {}

    def add(self, calls: ThreadCalls) -> None:
        self._threads.update(calls.launching.tolist())
        self._waiting.update(np.unique(calls.tids[calls.always_wait]).tolist())
        lengths = calls.spans.ends - calls.spans.starts
        for own in groups_of(calls.tids):
            tid, counted = int(calls.tids[own[0]]), np.unique(lengths[own], return_counts=True)
            earlier = self._lengths.get(tid)
            self._lengths[tid] = _summed([earlier, counted]) if earlier else counted

    def api_stats(self) -> CudaApiStats:
        lengths, counts = _summed([it for tid, it in self._lengths.items() if tid in self._threads])
        quarter = np.cumsum(counts).searchsorted(counts.sum() // 4, "right")
        longest_ns = 2 * int(np.append(lengths, 0)[quarter]) + _USUAL_CALL_NS
        long_calls = int(counts[lengths > longest_ns].sum())
        return CudaApiStats(
            [*self._threads], longest_ns, long_calls, bool(self._waiting & self._threads)
        )


def _summed(tallies: list[tuple[IntArray, IntArray]]) -> tuple[IntArray, IntArray]:
    lengths, counts = (
        np.concatenate([NOTHING.starts, *(counter[n] for counter in tallies)]) for n in (0, 1)
    )
    distinct, places = np.unique(lengths, return_inverse=True)
    return distinct, np.bincount(places, counts).astype(np.int64)


def thread_calls(
    work: dict[str, Any], calls: dict[str, Any] | None, time_slice: TimeSlice
) -> ThreadCalls:
    if calls is None:
        none = np.empty(0, bool)
        return ThreadCalls(NOTHING.starts, NOTHING, none, none, NOTHING.starts)
    ids, own = calls["correlation_id"], calls["may_wait"] & time_slice.holds(calls["start_ns"])
    is_awaited = np.isin(ids, work["correlation_id"][work["is_awaited"]])
    return ThreadCalls(
        calls["tid"][own],
        Intervals(calls["start_ns"], calls["end_ns"])[own],
        calls["always_waits"][own],
        (calls["synchronises"] | is_awaited)[own],
        np.unique(calls["tid"][np.isin(ids, work["correlation_id"])]),
    )


def link_spacing_ns(steps: Intervals) -> int:
    """A long job has fewer links in a step, since all are kept for the replay."""
    links = min(max(_LINKS_IN_A_TRACK // len(steps), _MIN_LINKS_IN_A_STEP), _LINKS_IN_A_STEP)
    return max(int(np.median(steps.ends - steps.starts) / links), 1)


def thinned(times: IntArray, spacing_ns: int, last: bool = False) -> IntArray:
    """The places of a few times in each step, with every one that borders on a long gap."""
    order = np.argsort(-times if last else times, kind="stable")
    return order[np.flatnonzero(np.diff(times[order] // spacing_ns, prepend=-1))]
