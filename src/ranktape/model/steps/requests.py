"""Finds steps in a process that only generates: each is a request, or an iteration of them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.intervals import Intervals, Stretch
from ranktape.model.steps.steps import NO_STEPS, step_rows
from ranktape.model.steps.training_loop import intervals_of, of_kinds

_MIN_ITERATIONS = 3  # fewer collectives between requests are a start or an end, and no loop


def steps_from_requests(rows: pa.Table, windows: list[Stretch]) -> pa.Table:
    """`rows` are one process's loop ranges. Requests that overlap, on threads, are one step."""
    rows = rows.filter(pc.is_valid(rows["end_ns"]))
    requests = of_kinds(rows, "request")
    if not requests.num_rows or of_kinds(rows, "optimizer", "backward").num_rows:
        return NO_STEPS
    spans = _iterations(requests, rows, windows) or intervals_of(requests).merged()
    return _rows(requests, "generate", "request", spans)


def steps_from_rollouts(rows: pa.Table, windows: list[Stretch]) -> pa.Table:
    """For a process that only calls its model, beside learners with which it communicates."""
    forwards = of_kinds(rows, "module")
    spans = _iterations(forwards, rows, windows) if forwards.num_rows else None
    return _rows(forwards, "step", "rollout", spans) if spans else NO_STEPS


def _rows(work: pa.Table, name: str, source: str, spans: Intervals) -> pa.Table:
    tids, counts = np.unique(work["tid"].to_numpy(), return_counts=True)
    owner, tid = work["process_id"][0].as_py(), int(tids[counts.argmax()])
    return step_rows(owner, tid, name, source, np.arange(len(spans)), spans)


def _iterations(work: pa.Table, rows: pa.Table, stretches: list[Stretch]) -> Intervals | None:
    """Where requests alternate with collectives, a step lasts until the last of those has ended.

    The rank then shares an iteration with others, as a generator does with the learners.
    """
    requests = intervals_of(work).merged()
    calls = intervals_of(of_kinds(rows, "collective", "backend"))
    window_starts = np.array([stretch.start_ns for stretch in stretches], np.int64)
    windows = window_starts.searchsorted(requests.starts, "right")
    before = np.searchsorted(requests.starts, calls.starts, "right") - 1
    is_between = (before >= 0) & (calls.starts >= requests.ends[before])
    is_between &= window_starts.searchsorted(calls.starts, "right") == windows[before]
    ends = requests.ends.copy()
    np.maximum.at(ends, before[is_between], calls.ends[is_between])
    is_last = ends > requests.ends
    if is_last.sum() < _MIN_ITERATIONS:
        return None
    ends[:-1] = np.minimum(ends[:-1], requests.starts[1:])
    is_last |= np.diff(windows, append=-1) != 0
    return Intervals(requests.starts[np.roll(is_last, 1)], ends[is_last])
