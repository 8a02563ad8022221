"""Attributes a bounded part of a job, so that a report's time does not grow with its length."""

from dataclasses import dataclass

import numpy as np

from ranktape.arrays.intervals import Intervals
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.compute.rules import Rules
from ranktape.model.operators.slices import Window, Worker, find_workers
from ranktape.model.operators.tables import attribute
from ranktape.model.operators.turns import Turns
from ranktape.store.pushdown import of_processes
from ranktape.store.run import Run

PREFIX = "sampled_"
_MAX_PROCESSES = 8
_MAX_RANGES = 250_000
_ON_HOSTS = (4, 30_000)  # fewer of both, since only the page needs them


@dataclass(frozen=True)
class Sample:
    """Its rows are in the views `sampled_op_nodes`, `sampled_op_calls` and `sampled_op_kernels`."""

    rules: Rules
    windows: dict[int, Window]  # by process, on its host
    steps: int  # over all those processes; 0 if the windows are not made of steps

    @property
    def span_ns(self) -> int:
        return sum(end - start for start, end in self.windows.values())


def take_sample(
    run: Run, breakdown: JobBreakdown, matrix: StepMatrix | None, rules: Rules
) -> Sample | None:
    """None without GPU work."""
    using = {gpu.process_id for gpu in breakdown.gpus}
    return _sample(run, breakdown, matrix, rules, using, (_MAX_PROCESSES, _MAX_RANGES))


def take_host_sample(
    run: Run, breakdown: JobBreakdown, matrix: StepMatrix | None, rules: Rules
) -> Sample | None:
    """For a job without GPU work."""
    return _sample(run, breakdown, matrix, rules, set(breakdown.processes), _ON_HOSTS)


def _sample(
    run: Run,
    breakdown: JobBreakdown,
    matrix: StepMatrix | None,
    rules: Rules,
    using: set[int],
    bounds: tuple[int, int],
) -> Sample | None:
    most_processes, most_ranges = bounds
    timed = _timed_steps(matrix) if matrix and not matrix.is_guessed else {}
    timed = {it: turns for it, turns in timed.items() if it in using}
    candidates = [process for process in breakdown.processes if process in (timed or using)]
    if not candidates:
        return None
    places = np.linspace(0, len(candidates) - 1, min(len(candidates), most_processes))
    condition = of_processes(candidates[it] for it in places.round().astype(int))
    workers = find_workers(run, condition)
    query = f"""select process_id, min(start_ns), max(greatest(start_ns, end_ns)) + 1 from (
                    select process_id, start_ns, end_ns from tallied_ranges() where kind <> 'osrt'
                    union all select process_id, start_ns, end_ns from kernels
                ) where {condition} and start_ns is not null group by all"""
    extents = {process_id: (start, end) for process_id, start, end in run.sql(query)}
    workers = [worker for worker in workers if worker.process_id in extents]
    if not workers:
        return None

    windows, steps = {}, []
    for worker in workers:
        key, most = worker.process_id, most_ranges / len(workers)
        windows[key], count = _window(worker, extents[key], timed.get(key), most)
        steps.append(count)
    partial = {key: it for key, it in windows.items() if it != extents[key]}
    attribute(run, workers, timed, rules, prefix=PREFIX, windows=partial)
    return Sample(rules, windows, sum(steps) if all(steps) else 0)


def _timed_steps(matrix: StepMatrix) -> dict[int, Turns]:
    return {
        track.process_id: Turns(track.marked.numbers[places], track.marked.spans[places])
        for track, places in zip(matrix.tracks, matrix.places, strict=True)
    }


def _window(worker: Worker, extent: Window, turns: Turns | None, most: float) -> tuple[Window, int]:
    """The middle of the recording, in whole steps where one is not far too large."""
    first, last = extent
    allowed_ns = (last - first) * most / max(worker.ranges, worker.work, 1)
    if turns:
        spans = turns.spans
        step_ns = float(np.median(spans.ends - spans.starts))
        if step_ns <= _MAX_PROCESSES * allowed_ns:
            count = int(min(max(allowed_ns // step_ns, 1), len(spans)))
            return _middle(spans, count), count
    spare = max(int((last - first - allowed_ns) / 2), 0)
    return (first + spare, last - spare), 0


def _middle(spans: Intervals, count: int) -> Window:
    first = (len(spans) - count) // 2
    return int(spans.starts[first]), int(spans.ends[first + count - 1])
