"""Finds the step in which each call starts."""

import numpy as np

from ranktape.arrays.grouping import IntArray, groups_of
from ranktape.model.steps.steps import Steps
from ranktape.util.times import NEVER

NO_STEP = -1


def steps_at(
    steps: dict[int, Steps], processes: IntArray, times: IntArray
) -> tuple[IntArray, IntArray]:
    """The number of the step at each time, and when that step, or the gap before the next, ends."""
    numbers, ends = np.full(len(times), NO_STEP), np.full(len(times), NEVER)
    for rows in groups_of(processes):
        if own := steps.get(int(processes[rows[0]])):
            places = np.searchsorted(own.spans.ends, times[rows], "right")
            starts = np.append(own.spans.starts, NEVER)[places]
            has_begun = times[rows] >= starts
            numbers[rows] = np.where(has_begun, np.append(own.numbers, NO_STEP)[places], NO_STEP)
            ends[rows] = np.where(has_begun, np.append(own.spans.ends, NEVER)[places], starts)
    return numbers, ends
