"""Orders and nests ranges that come in any order."""

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.int64]

_DEEPEST = 4095


def outer_first(starts: IntArray, ends: IntArray, tie_breaker: IntArray) -> IntArray:
    """The order by start in which a range comes before those that it contains."""
    order = np.argsort(starts, kind="stable")
    is_tied = np.zeros(len(order), bool)
    ordered = starts[order]
    is_tied[1:] = ordered[1:] == ordered[:-1]
    is_tied[:-1] |= is_tied[1:].copy()
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((tie_breaker[tied], ~ends[tied], starts[tied]))]
    return order


def depths(order: IntArray, lanes: IntArray, starts: IntArray, ends: IntArray) -> NDArray[np.int32]:
    """How many ranges of its lane are open when each one starts."""
    found = np.empty(len(order), np.int32)
    by_lane = order[np.argsort(lanes[order], kind="stable")]
    for members in np.split(by_lane, np.flatnonzero(np.diff(lanes[by_lane])) + 1):
        own_starts, own_ends = starts[members], ends[members]
        has_length = own_ends > own_starts
        own_ends = own_ends[has_length]
        own_ends.sort()
        opened: IntArray = np.cumsum(has_length, dtype=np.int64) - has_length
        opened -= np.searchsorted(own_ends, own_starts, "right")
        found[members] = np.minimum(opened, _DEEPEST)
    return found


def positions(order: IntArray) -> IntArray:
    """Each item's place in `order`."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places
