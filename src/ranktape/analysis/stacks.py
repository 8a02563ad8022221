"""Which line of the user's code some time was spent on, from the sampled Python stacks."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ranktape.arrays.grouping import FloatArray, IntArray, as_arrays
from ranktape.arrays.intervals import Intervals
from ranktape.store.run import Run
from ranktape.util.frames import (
    Function,
    function_of,
    same_function,
    user_frames,
    without_folders,
)

_MIN_SAMPLES = 2  # one may have strayed in from the code around
_EXPLAINS = 0.5  # of the time asked about, for a function to be named
_MIN_PART = 0.1  # of the time asked about, for a place to be listed
_SLOWEST_SAMPLING_NS = 1e9
_CALLBACKS = -1  # as a `tid`: all the threads that Python did not start
_MAX_WORKERS = 4  # a loader's workers all do the same

_LOADER = re.compile(r"/torch/utils/data/|/torchdata/")
# Not the optimizer, whose closure may be the whole step.
_TRAINING = re.compile(
    r"/torch/(nn/modules/module|autograd/|distributed/|serialization)"
    r"|/tensorflow/python/(client|eager|framework|ops)/|/jax/_src/"
)
_AWAITS_WORKERS = re.compile(r"\S*_try_get_data \(")
_AWAITS_THREADS = re.compile(r"(Future\.)?result \(.*concurrent/futures|(Thread\.)?join \(.*thread")


class Place(NamedTuple):
    where: str
    time_ns: float
    is_import: bool


@dataclass(frozen=True)
class UserStack:
    frames: list[str]  # the user's, outermost first
    is_import: bool
    phase: str  # `data`; `training`, for the model, collectives and saves; or `other`
    awaits_workers: bool
    awaits_threads: bool


@dataclass(frozen=True)
class ThreadSamples:
    """The arrays have shape (samples,), in order of time."""

    times_ns: IntArray
    places: IntArray  # into `stacks`
    stacks: list[UserStack]

    def within(self, spans: Intervals) -> tuple[IntArray, FloatArray]:
        """For each stack, how many samples lie in `spans`, and the time that they stand for."""
        spans, times = spans.merged(), self.times_ns
        is_inside = spans.covered_within(Intervals(times, times + 1)) > 0
        # The rate falls as a process ages, so a later sample stands for more time.
        gaps_ns = np.full(len(times), _SLOWEST_SAMPLING_NS)
        if len(times) > 1:
            gaps_ns[:] = np.gradient(times - times[0])
        weights = gaps_ns[is_inside]
        if len(times):
            sampled = spans.clipped(times[0] - int(gaps_ns[0]), times[-1] + int(gaps_ns[-1]))
            weights = weights * (sampled.ends - sampled.starts).sum() / max(weights.sum(), 1)
        places, count = self.places[is_inside], len(self.stacks)
        times_ns = np.bincount(places, weights, count).astype(np.float64)
        return np.bincount(places, minlength=count), times_ns


class Usual(NamedTuple):
    """Time to compare with: a peer's, or the same thread's at another time."""

    process_id: int
    tid: int | None
    spans: Intervals
    scale: float = 1  # how many times as many steps the other time has


class Stacks:
    """A `tid` of None is the main thread."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._read: dict[tuple[int, int | None], ThreadSamples] = {}

    def where(
        self,
        process_id: int,
        tid: int | None,
        spans: Intervals,
        time_ns: float | None = None,
        usual: Usual | None = None,
        phase: str | None = None,
    ) -> str | None:
        """The innermost function that holds `time_ns` of `spans`, above what is `usual`.

        `time_ns` defaults to all of them. With a `phase`, only the stacks in it count.
        """
        samples = self._samples(process_id, tid)
        counts, times = samples.within(spans)
        if phase:
            times = times * [stack.phase == phase for stack in samples.stacks]
        extra = _by_frame(samples, times)
        if usual:
            theirs = self._samples(usual.process_id, usual.tid)
            extra.subtract(_by_frame(theirs, theirs.within(usual.spans)[1] * usual.scale))
        if time_ns is None:
            time_ns = float((spans.ends - spans.starts).sum())
        if not (frame := _innermost(samples, counts, extra, _EXPLAINS * time_ns)):
            return None
        return self._awaited(process_id, tid, spans, frame, times) or without_folders(frame)

    def in_callbacks(
        self, process_id: int, tid: int | None, spans: Intervals, time_ns: float
    ) -> str | None:
        """The function that a framework's own threads run for `time_ns` of `spans`, if any."""
        samples = self._samples(process_id, _CALLBACKS)
        counts = samples.within(spans)[0]
        # Such a thread has a stack only now and then, so the loop's samples give the rate.
        in_loop = max(self._samples(process_id, tid).within(spans)[0].sum(), 1)
        times = counts * float((spans.ends - spans.starts).sum()) / in_loop
        frame = _innermost(samples, counts, _by_frame(samples, times), _MIN_PART * time_ns)
        return frame and without_folders(frame)

    def places(self, process_id: int, tid: int | None, spans: Intervals) -> list[Place]:
        """The functions of the user's in which much of the time is spent, the largest first."""
        times = self._samples(process_id, tid).within(spans)[1]
        return [
            place._replace(where=self._awaited(process_id, tid, spans, frame, times) or place.where)
            for frame, place in self._own_places(process_id, tid, spans)
        ]

    def _own_places(
        self, process_id: int, tid: int | None, spans: Intervals
    ) -> list[tuple[str, Place]]:
        """Each with its frame."""
        samples = self._samples(process_id, tid)
        counts, times = samples.within(spans)
        lines: dict[tuple[str | Function, bool], Counter[str]] = {}
        sampled: Counter[tuple[str | Function, bool]] = Counter()
        for place in np.flatnonzero(counts):
            stack = samples.stacks[place]
            if stack.frames:
                frame = stack.frames[-1]
                # A script's top level does unrelated things on each line.
                is_top = frame.startswith("<module>") and not stack.is_import
                key = frame if is_top else function_of(frame), stack.is_import
                lines.setdefault(key, Counter())[frame] += times[place]
                sampled[key] += counts[place]
        found = []
        for key, own in lines.items():
            if sampled[key] >= _MIN_SAMPLES and own.total() >= _MIN_PART * times.sum():
                [(frame, _)] = own.most_common(1)
                found.append((frame, Place(without_folders(frame), float(own.total()), key[1])))
        return sorted(found, key=lambda pair: -pair[1].time_ns)

    def time_in(self, process_id: int, tid: int | None, spans: Intervals, where: str) -> float:
        """How much of that time the function of `where` is on the stack."""
        samples = self._samples(process_id, tid)
        times = _by_frame(samples, samples.within(spans)[1])
        return sum(
            time_ns
            for frame, time_ns in times.items()
            if same_function(without_folders(frame), where)
        )

    def calls_pytorch(self, process_id: int, tid: int | None, where: str) -> bool:
        """Whether the function of `where` is ever seen to load, train or import, as a loop's is."""
        return any(
            function_of(without_folders(frame)) == function_of(where)
            for stack in self._samples(process_id, tid).stacks
            if stack.phase != "other" or stack.is_import
            for frame in stack.frames
        )

    def last_sample_ns(self, process_id: int, tid: int | None) -> int | None:
        times = self._samples(process_id, tid).times_ns
        return int(times[-1]) if len(times) else None

    def usual_functions(self, process_id: int, tid: int | None, spans: Intervals) -> list[str]:
        """The names of the user's functions that are on the stack for most of that time."""
        samples = self._samples(process_id, tid)
        times = samples.within(spans)[1]
        by_function: Counter[Function] = Counter()
        for frame, time_ns in _by_frame(samples, times).items():
            by_function[function_of(frame)] += time_ns
        return [name for (name, _), own in by_function.items() if own > _EXPLAINS * times.sum()]

    def _awaited(
        self, process_id: int, tid: int | None, spans: Intervals, frame: str, times: FloatArray
    ) -> str | None:
        """If that line only waits for a loader's workers or for a thread, what those do."""
        stacks = self._samples(process_id, tid).stacks
        times = times * [stack.frames[-1:] == [frame] for stack in stacks]
        if times @ [stack.awaits_workers for stack in stacks] > _EXPLAINS * times.sum():
            condition = "process_id in (select process_id from processes where parent_id = $owner)"
            condition += " and tid = pid"
        elif times @ [stack.awaits_threads for stack in stacks] > _EXPLAINS * times.sum():
            condition = "process_id = $owner and tid <> pid"
        else:
            return None
        query = (
            f"select process_id, tid from samples where kind = 'python' and {condition} "
            "and start_ns between $first and $last group by all order by count(*) desc, 1, 2"
        )
        bounds = {"first": int(spans.starts.min()), "last": int(spans.ends.max())}
        threads = self._run.stored_sql(query, {"owner": process_id, **bounds})
        found = [
            place
            for thread in threads[:_MAX_WORKERS]
            for _, place in self._own_places(thread["process_id"], thread["tid"], spans)
        ]
        return max(found, key=lambda place: place.time_ns).where if found else None

    def _samples(self, process_id: int, tid: int | None) -> ThreadSamples:
        key = process_id, tid
        if key not in self._read:
            self._read[key] = self._run.stored("stacks", key, lambda: _read(self._run, *key))
        return self._read[key]


def _read(run: Run, process_id: int, tid: int | None) -> ThreadSamples:
    thread = "coalesce(tid, 0) = 0" if tid == _CALLBACKS else f"tid = {int(tid or 0) or 'pid'}"
    own = (
        "(select start_ns, stack, (hash(stack) >> 1)::bigint as key from samples where "
        f"kind = 'python' and process_id = {int(process_id)} and {thread})"
    )
    rows = as_arrays(run.sql(f"select start_ns, key from {own} order by start_ns").to_arrow())
    distinct = run.sql(f"select any_value(stack) from {own} group by key order by key")
    stacks = [
        UserStack(
            user_frames(frames or []),
            any("(<frozen importlib" in frame for frame in frames or []),
            _phase_of(frames or []),
            any(map(_AWAITS_WORKERS.match, frames or [])),
            any(map(_AWAITS_THREADS.match, frames or [])),
        )
        for (frames,) in distinct
    ]
    return ThreadSamples(rows["start_ns"], np.unique(rows["key"], return_inverse=True)[1], stacks)


def _phase_of(frames: list[str]) -> str:
    if any(map(_LOADER.search, frames)):
        return "data"
    return "training" if any(map(_TRAINING.search, frames)) else "other"


def _by_frame(samples: ThreadSamples, times: FloatArray) -> Counter[str]:
    """The time on each line, with all that it calls."""
    found: Counter[str] = Counter()
    for place in np.flatnonzero(times):
        found.update(dict.fromkeys(samples.stacks[place].frames, times[place]))
    return found


def _innermost(
    samples: ThreadSamples, counts: IntArray, extra: Counter[str], least_ns: float
) -> str | None:
    """The costliest line of the deepest function that has `least_ns` of the `extra` time."""
    lines: dict[Function, Counter[str]] = {}
    for frame, time_ns in (+extra).items():
        lines.setdefault(function_of(frame), Counter())[frame] = time_ns
    depths: dict[Function, int] = {}
    sampled: Counter[Function] = Counter()
    for place in np.flatnonzero(counts):
        for depth, function in enumerate(map(function_of, samples.stacks[place].frames)):
            depths[function] = max(depth, depths.get(function, 0))
            sampled[function] += counts[place]
    holding = [
        function
        for function, own in lines.items()
        if own.total() >= least_ns and sampled[function] >= _MIN_SAMPLES
    ]
    if not holding:
        return None
    deepest = max(holding, key=lambda function: (depths[function], lines[function].total()))
    return lines[deepest].most_common(1)[0][0]
