"""Nests ranges. Every array has shape (ranges,), and -1 stands for no parent.

While ranges nest as calls do, all the rules here agree. They differ where two ranges cross (the
second starts inside the first and ends after it), since each answers to something else:

- `open_depths`, the stored depth: the second is one deeper, as on a stack of pushes and pops.
- `parents_of`, for operators: it is no child, so an operator owns only what it wholly holds.
- `shortest_parents`, for nsys's reports: it is no child, and what both hold goes to the shorter.
- `drawn_depths`, for the timeline: it is drawn below, so that neither hides the other.
- `SubTracks`, for Perfetto, whose tracks must nest: it may move to a track beside the first.
"""

import heapq
import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ranktape.arrays.grouping import BoolArray, IntArray, groups_of, runs_of
from ranktape.util.times import NEVER

_MAX_STORED_DEPTH = 4095  # as on a tape
_PAIRS_PER_BATCH = 500_000


def outer_first(
    starts: IntArray, ends: IntArray, tie_breaker: IntArray, threads: IntArray | None = None
) -> IntArray:
    """The order by thread and then start, in which a range comes before those that it contains."""
    order = np.argsort(starts, kind="stable")
    is_tied = np.zeros(len(order), bool)
    ordered = starts[order]
    is_tied[1:] = ordered[1:] == ordered[:-1]
    is_tied[:-1] |= is_tied[1:].copy()
    tied = order[is_tied]
    order[is_tied] = tied[np.lexsort((tie_breaker[tied], ~ends[tied], starts[tied]))]
    return order if threads is None else order[np.argsort(threads[order], kind="stable")]


def open_depths(
    order: IntArray, threads: IntArray, starts: IntArray, ends: IntArray
) -> NDArray[np.int32]:
    """How many ranges of its thread are open when each one starts. `order` is `outer_first`."""
    found = np.empty(len(order), np.int32)
    for places in groups_of(threads[order]):
        members = order[places]
        own_starts, own_ends = starts[members], ends[members]
        has_length = own_ends > own_starts
        own_ends = own_ends[has_length]
        own_ends.sort()
        opened: IntArray = np.cumsum(has_length, dtype=np.int64) - has_length
        opened -= np.searchsorted(own_ends, own_starts, "right")
        found[members] = np.minimum(opened, _MAX_STORED_DEPTH)
    return found


def positions(order: IntArray) -> IntArray:
    """Each item's place in `order`."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def parents_of(threads: IntArray, ends: IntArray, until: IntArray | None = None) -> IntArray:
    """Each range's parent: the latest before it that lasts `until`, by default to its own end.

    The ranges must be in the order of `outer_first`, by thread.
    """
    until = ends if until is None else until
    parents = np.arange(len(ends)) - 1
    parents[np.flatnonzero(threads[1:] != threads[:-1]) + 1] = -1
    reach = np.append(ends, NEVER)
    climbing = np.flatnonzero(reach[parents] < until)
    while len(climbing):
        parents[climbing] = parents[parents[climbing]]
        climbing = climbing[reach[parents[climbing]] < until[climbing]]
    return parents


def nearest_above(parents: IntArray, is_wanted: BoolArray) -> IntArray:
    """Each row's closest wanted ancestor."""
    above, stops = parents.copy(), np.append(is_wanted, True)
    climbing = np.flatnonzero(~stops[above])
    while len(climbing):
        above[climbing] = above[above[climbing]]
        climbing = climbing[~stops[above[climbing]]]
    return above


def nearest_at_or_above(parents: IntArray, is_wanted: BoolArray) -> IntArray:
    """Each row itself if it is wanted, and else its closest wanted ancestor."""
    return np.where(is_wanted, np.arange(len(parents)), nearest_above(parents, is_wanted))


def levels_of(parents: IntArray) -> IntArray:
    """How many ancestors each row has. Each round doubles how far up a row has looked."""
    levels, above = (parents >= 0).astype(np.int64), parents.copy()
    while len(climbing := np.flatnonzero(above >= 0)):
        levels[climbing] += levels[above[climbing]]
        above[climbing] = above[above[climbing]]
    return levels


class ThreadRanges:
    """Ranges in the order of `outer_first`, by thread.

    A range's candidates for what it contains are then one run of rows, so no pair is tried in vain.
    """

    def __init__(self, threads: IntArray, starts: IntArray, ends: IntArray) -> None:
        self.starts, self.ends = starts, ends
        self.threads = {threads[rows.start]: rows for rows in runs_of(threads)}

    def __len__(self) -> int:
        return len(self.starts)


def contained_pairs(
    outer: ThreadRanges, inner: ThreadRanges
) -> Iterator[tuple[IntArray, IntArray]]:
    """Batches of rows of `outer`, in order, and of the rows of `inner` that each contains."""
    firsts, counts = np.zeros(len(outer), np.int64), np.zeros(len(outer), np.int64)
    for thread, own in outer.threads.items():
        if others := inner.threads.get(thread):
            starts = inner.starts[others]
            if inner is outer:
                low = np.arange(1, len(starts) + 1)
            else:
                low = np.searchsorted(starts, outer.starts[own])
            counts[own] = np.searchsorted(starts, outer.ends[own], "right") - low
            firsts[own] = low + others.start
    totals = np.cumsum(counts)
    marks = np.arange(0, counts.sum(), _PAIRS_PER_BATCH)
    bounds = np.unique([*np.searchsorted(totals, marks, "right"), len(outer)])
    for first, last in itertools.pairwise(bounds):
        own_counts = counts[first:last]
        outers = np.repeat(np.arange(first, last), own_counts)
        skipped = np.cumsum(own_counts) - own_counts
        inners = np.arange(len(outers)) + np.repeat(firsts[first:last] - skipped, own_counts)
        fits = inner.ends[inners] <= outer.ends[outers]
        yield outers[fits], inners[fits]


def shortest_parents(ranges: ThreadRanges) -> IntArray:
    """The row of the shortest range around each.

    Of two with the same times the first is the parent, where nsys would drop both.
    """
    backwards = np.argsort((ranges.ends - ranges.starts)[::-1], kind="stable")
    shortest_first = np.append(len(ranges) - 1 - backwards, -1)
    places, best = positions(shortest_first[:-1]), np.full(len(ranges), len(ranges))
    for outers, inners in contained_pairs(ranges, ranges):
        np.minimum.at(best, inners, places[outers])
    return np.take(shortest_first, best)


def drawn_depths(tracks: IntArray, starts: IntArray, ends: IntArray) -> IntArray:
    """An event lies below the last one that is still open when it starts."""
    order = outer_first(starts, ends, np.arange(len(starts)), tracks)
    tracks, starts, ends = tracks[order], starts[order], ends[order]
    levels = levels_of(parents_of(tracks, ends, starts + 1))
    # Events that each overlap the next would make a staircase. They take turns instead.
    for own in runs_of(tracks):
        if levels[own].any():
            lasting = np.maximum(ends[own], starts[own] + 1)
            ended = np.searchsorted(np.sort(lasting), starts[own], "right")
            levels[own] %= (np.arange(1, len(ended) + 1) - ended).max()
    depths = np.empty_like(levels)
    depths[order] = levels
    return depths


class SubTracks:
    """Shares one track's ranges among sub-tracks on which none cross. 0 is the track itself."""

    def __init__(self) -> None:
        self._open_ends = np.empty(0, np.int64)  # on the track itself, sorted
        self._free_from: list[tuple[int, int]] = []

    def assign(self, starts: IntArray, ends: IntArray) -> IntArray:
        """The sub-track of each of the track's next ranges, which come outer first."""
        numbers, earlier = np.zeros(len(starts), np.int64), self._open_ends
        lasting = np.flatnonzero(ends > starts)
        outlasts = earlier.searchsorted(ends) > earlier.searchsorted(starts, "right")
        crossing = lasting[_is_mispaired(starts[lasting], ends[lasting]) | outlasts[lasting]]
        free_from = self._free_from
        for index, start, end in zip(crossing, starts[crossing], ends[crossing], strict=True):
            is_free = free_from and free_from[0][0] <= start
            numbers[index] = heapq.heappop(free_from)[1] if is_free else len(free_from) + 1
            heapq.heappush(free_from, (end, numbers[index]))
        on_track = np.append(earlier, ends[numbers == 0])
        self._open_ends = np.sort(on_track[on_track > starts[-1]])
        return numbers


def _is_mispaired(starts: IntArray, ends: IntArray) -> BoolArray:
    """Whether a stack, which gives each end to the last open start, would mistake its end."""
    counted, ordered_ends = np.arange(len(starts)), np.sort(ends)
    start_levels = counted - np.searchsorted(ordered_ends, starts, "right")
    end_levels = np.searchsorted(starts, ordered_ends, "left") - counted - 1
    paired = np.empty_like(ends)
    paired[np.argsort(start_levels, kind="stable")] = ordered_ends[
        np.argsort(end_levels, kind="stable")
    ]
    return np.not_equal(paired, ends)
