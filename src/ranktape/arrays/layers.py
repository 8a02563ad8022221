"""Attributes time to categories. Where layers overlap, the first one gets the time."""

import itertools
from collections.abc import Iterable

import numpy as np

from ranktape.arrays.grouping import FloatArray, IntArray
from ranktape.arrays.intervals import Intervals

Layer = tuple[int, Intervals]  # a category, and when it applies

_INTERVALS_PER_BATCH = 200_000


def categories_at(times: IntArray, layers: Iterable[Layer], default: int) -> IntArray:
    """The category of each time. The layers must be merged."""
    categories = np.full(len(times), default)
    for category, spans in reversed([layer for layer in layers if len(layer[1])]):
        latest = np.searchsorted(spans.starts, times, "right") - 1
        categories[(latest >= 0) & (times < spans.ends[latest])] = category
    return categories


def _categories_in_order(times: IntArray, layers: list[Layer], default: int) -> IntArray:
    """Like `categories_at` for sorted times, which are far more than any one layer's intervals."""
    categories = np.full(len(times), default)
    for category, spans in reversed([layer for layer in layers if len(layer[1])]):
        edges = times.searchsorted(np.column_stack((spans.starts, spans.ends)).ravel())
        lengths = np.diff(np.maximum.accumulate(edges), prepend=0, append=len(times))
        categories[np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)] = category
    return categories


def attribute_time(cuts: IntArray, layers: Iterable[Layer], default: int, count: int) -> FloatArray:
    """The time in each of `count` categories between each cut and the next: (cuts - 1, count)."""
    merged = [(category, spans.merged()) for category, spans in layers if len(spans)]
    times = np.zeros((max(len(cuts) - 1, 0), count))
    batches = sum(len(spans) for _, spans in merged) // _INTERVALS_PER_BATCH + 1
    edges = np.unique(np.linspace(0, len(times), batches + 1, dtype=int))
    for first, last in itertools.pairwise(edges):
        own = cuts[first : last + 1]
        near = [(category, spans.near(own[0], own[-1])) for category, spans in merged]
        sides = (side for _, spans in near for side in (spans.starts, spans.ends))
        bounds = np.concatenate([own, *sides])
        bounds = np.sort(bounds[(bounds >= own[0]) & (bounds <= own[-1])], kind="stable")
        lengths = np.diff(bounds[:-1].searchsorted(own), append=len(bounds) - 1)
        rows = np.repeat(np.arange(len(own)), lengths)
        cells = rows * count + _categories_in_order(bounds[:-1], near, default)
        sums = np.bincount(cells, np.diff(bounds), len(own) * count)
        times[first:last] = sums.reshape(-1, count)[:-1]
    return times


def cuts_of(*times: IntArray) -> IntArray:
    """The distinct times, in order."""
    ordered = np.sort(np.concatenate(times), kind="stable")  # most come in long sorted runs
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
