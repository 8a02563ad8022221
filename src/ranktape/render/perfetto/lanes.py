"""A Perfetto track holds only slices that nest, so those that cross go to lanes beside it."""

import heapq

import numpy as np

from ranktape.arrays.nesting import IntArray


class Lanes:
    """Of one track. Lane 0 is the track itself."""

    def __init__(self) -> None:
        self._open_ends = np.empty(0, np.int64)  # in lane 0, sorted
        self._free_from: list[tuple[int, int]] = []

    def assign(self, starts: IntArray, ends: IntArray) -> IntArray:
        """For its next slices, ordered by start and then longest first."""
        lanes, earlier = np.zeros(len(starts), np.int64), self._open_ends
        lasting = np.flatnonzero(ends > starts)
        outlasts = earlier.searchsorted(ends) > earlier.searchsorted(starts, "right")
        crossing = lasting[_is_mispaired(starts[lasting], ends[lasting]) | outlasts[lasting]]
        free_from = self._free_from
        for index, start, end in zip(crossing, starts[crossing], ends[crossing], strict=True):
            is_free = free_from and free_from[0][0] <= start
            lanes[index] = heapq.heappop(free_from)[1] if is_free else len(free_from) + 1
            heapq.heappush(free_from, (end, lanes[index]))
        on_track = np.append(earlier, ends[lanes == 0])
        self._open_ends = np.sort(on_track[on_track > starts[-1]])
        return lanes


def _is_mispaired(starts: IntArray, ends: IntArray) -> np.ndarray[tuple[int], np.dtype[np.bool_]]:
    """Whether a stack, which gives each end to the last open start, would mistake its end."""
    counted, ordered_ends = np.arange(len(starts)), np.sort(ends)
    start_levels = counted - np.searchsorted(ordered_ends, starts, "right")
    end_levels = np.searchsorted(starts, ordered_ends, "left") - counted - 1
    paired = np.empty_like(ends)
    paired[np.argsort(start_levels, kind="stable")] = ordered_ends[
        np.argsort(end_levels, kind="stable")
    ]
    return np.not_equal(paired, ends)
