"""The longest paths through a graph, for any weights."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ranktape.arrays.grouping import FloatArray, IntArray, runs_of

Levels = NDArray[np.unsignedinteger]  # shape (nodes,)


class DependencyGraph:
    """Nodes are taken by topological level, so the loops run for each level, not each node."""

    def __init__(self, sources: IntArray, targets: IntArray, levels: Levels) -> None:
        reached = levels[targets]
        kept = np.flatnonzero(levels[sources] < reached)
        self._edges = kept[np.argsort(reached[kept], kind="stable")]
        sources, targets = sources[self._edges], targets[self._edges]
        self._levels = [(own, sources[own], targets[own]) for own in runs_of(reached[self._edges])]

    def times(self, starts: FloatArray, weights: FloatArray) -> FloatArray:
        """Each node's time. `starts` has shape (nodes,), and `weights` has (edges,)."""
        times, weights = starts.copy(), weights[self._edges]
        for edges, sources, targets in self._levels:
            np.maximum.at(times, targets, times[sources] + weights[edges])
        return times


def topological_levels(sources: IntArray, targets: IntArray, recorded: FloatArray) -> Levels:
    """Kahn's algorithm, a level at a time.

    `recorded` has a time for each node, which decides where a cycle is broken.
    """
    count = len(recorded)
    following = targets[np.argsort(sources, kind="stable")]
    degrees = np.bincount(sources, minlength=count)
    stops, counting = np.cumsum(degrees), np.arange(len(sources))
    awaited = np.bincount(targets, minlength=count)
    earliest_first: Iterator[int] | None = None
    levels, ready = np.full(count, -1), np.flatnonzero(awaited == 0)
    level = done = 0
    while done < count:
        if not len(ready):  # calls were matched wrongly, or a clock is off
            earliest_first = earliest_first or iter(np.argsort(recorded, kind="stable"))
            ready = np.array([next(node for node in earliest_first if levels[node] < 0)])
            awaited[ready] = -1  # so it is never ready again
        levels[ready], level, done = level, level + 1, done + len(ready)
        own = degrees[ready]
        edges = (stops[ready] - own.cumsum()).repeat(own)
        reached = following[edges + counting[: len(edges)]]
        np.subtract.at(awaited, reached, 1)
        ready = reached[awaited[reached] == 0]
        # Of a node that is reached several times, only the last write stays. Sorting is slower.
        levels[ready] = places = counting[: len(ready)]
        ready = ready[levels[ready] == places]
    return levels.astype(np.min_scalar_type(level))  # 16 bits sort by radix
