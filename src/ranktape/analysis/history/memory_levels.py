"""Each rank's memory over a whole history, at ever fewer steps the older they are."""

import numpy as np

from ranktape.analysis.history.alignment import Steps
from ranktape.analysis.memory import thresholds
from ranktape.analysis.memory.trend import Trend, find_trend, least_growth
from ranktape.arrays.grouping import BoolArray, IntArray
from ranktape.store.history import MEMORIES, RAN_OUT_OF_MEMORY

_DENSITY = 32  # half so many steps are kept for each doubling of their age


class MemoryLevels:
    """Of one set of ranks, in one attempt."""

    def __init__(self, ranks: IntArray) -> None:
        self.ranks = ranks
        self.ran_out: dict[int, int] = {}  # by rank, the last step in which its GPU did
        self._seen = 0
        self._points = np.zeros((0, 3), np.int64)  # a step's place, its number and its end
        self._levels = np.zeros((len(self.ranks), 0, len(MEMORIES)), np.float32)

    def add(self, steps: Steps) -> None:
        places = self._seen + np.arange(len(steps))
        self._seen += len(steps)
        new, old = self._is_kept(places), self._is_kept(self._points[:, 0])
        points = np.column_stack((places, steps.numbers, steps.end_ns))
        self._points = np.concatenate((self._points[old], points[new]))
        levels = steps.records["memory_bytes"][:, new]
        self._levels = np.concatenate((self._levels[:, old], levels), axis=1)
        for rank, step in zip(*(steps.records["flags"] & RAN_OUT_OF_MEMORY).nonzero(), strict=True):
            self.ran_out[int(self.ranks[rank])] = int(steps.numbers[step])

    def _is_kept(self, places: IntArray) -> BoolArray:
        is_kept: BoolArray = (self._seen - places <= _DENSITY * (places & -places)) | (places == 0)
        return is_kept

    def trends(self, least_ns: int = 0) -> dict[tuple[int, str], Trend]:
        """By rank and kind of memory."""
        found, (_, steps, ends_ns) = {}, self._points.T
        settled = self._levels[:, int(thresholds.WARM_UP_SHARE * len(steps)) :]
        lowest = settled.min(axis=1)
        rises = settled[:, -1] - lowest
        for kind, memory in enumerate(MEMORIES):
            for place in np.flatnonzero(rises[:, kind] > least_growth(memory, lowest[:, kind])):
                levels = self._levels[place, :, kind].astype(np.float64)
                if trend := find_trend(memory, steps, ends_ns, levels, least_ns):
                    found[int(self.ranks[place]), memory] = trend
        return found
