"""Nested ranges as arrays. A row's parent comes before it, and -1 stands for none."""

import numpy as np

from ranktape.arrays.columns import NEVER
from ranktape.arrays.grouping import BoolArray, IntArray


def parents_of(threads: IntArray, ends: IntArray, until: IntArray | None = None) -> IntArray:
    """Rows are by thread and then outer first. A parent is the last to last `until`, or as long."""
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


def nearest(parents: IntArray, is_wanted: BoolArray) -> IntArray:
    """Likewise, but a wanted row is its own."""
    return np.where(is_wanted, np.arange(len(parents)), nearest_above(parents, is_wanted))


def levels_of(parents: IntArray) -> IntArray:
    """Each round doubles how far up a row has looked."""
    levels, above = (parents >= 0).astype(np.int64), parents.copy()
    while len(climbing := np.flatnonzero(above >= 0)):
        levels[climbing] += levels[above[climbing]]
        above[climbing] = above[above[climbing]]
    return levels
