"""The steps or iterations by which calls are numbered."""

from dataclasses import dataclass

import numpy as np

from ranktape.arrays.grouping import IntArray, as_arrays, groups_of
from ranktape.arrays.intervals import Intervals
from ranktape.model.steps.phases import by_process
from ranktape.store.run import Run
from ranktape.util.times import NEVER

NO_STEP = -1


@dataclass(frozen=True)
class Turns:
    """Of one process, in order."""

    numbers: IntArray
    spans: Intervals


def read_steps(run: Run) -> dict[int, Turns]:
    rows = run.sql(
        """select process_id, step, start_ns, end_ns from step_bounds where end_ns > start_ns
           order by process_id, end_ns"""
    )
    return {
        process_id: Turns(own["step"], Intervals(own["start_ns"], own["end_ns"]))
        for process_id, own in by_process(as_arrays(rows.to_arrow())).items()
    }


def turns_at(
    turns: dict[int, Turns], processes: IntArray, times: IntArray
) -> tuple[IntArray, IntArray]:
    """The number of the turn at each time, and when that turn, or the gap before the next, ends."""
    numbers, ends = np.full(len(times), NO_STEP), np.full(len(times), NEVER)
    for rows in groups_of(processes):
        if own := turns.get(int(processes[rows[0]])):
            places = np.searchsorted(own.spans.ends, times[rows], "right")
            starts = np.append(own.spans.starts, NEVER)[places]
            has_begun = times[rows] >= starts
            numbers[rows] = np.where(has_begun, np.append(own.numbers, NO_STEP)[places], NO_STEP)
            ends[rows] = np.where(has_begun, np.append(own.spans.ends, NEVER)[places], starts)
    return numbers, ends
