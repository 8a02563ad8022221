"""The longest paths through a graph, for several sets of weights."""

import numpy as np

from ranktape.arrays.grouping import FloatArray, IntArray, runs_of


class DependencyGraph:
    """Nodes are taken by topological level, so the loops run for each level, not each node."""

    def __init__(self, sources: IntArray, targets: IntArray, recorded: FloatArray) -> None:
        """`recorded` has a time for each node. It decides where a cycle is broken."""
        levels = _levels(sources, targets, recorded)
        kept = np.flatnonzero(levels[sources] < levels[targets])
        self._edges = kept[np.argsort(levels[targets[kept]], kind="stable")]
        self._sources, self._targets = sources[self._edges], targets[self._edges]
        self._levels = list(runs_of(levels[self._targets]))

    def times(self, starts: FloatArray, weights: FloatArray) -> FloatArray:
        """Each node's time, shape (nodes, scenarios).

        `starts` has shape (nodes,), and `weights` has (edges, scenarios).
        """
        count, weights = weights.shape[1], weights[self._edges]
        times = np.repeat(starts[:, None], count, axis=1)
        # Flattened, since `at` is far slower on more dimensions.
        cells, flat = self._targets[:, None] * count + np.arange(count), times.reshape(-1)
        for level in self._levels:
            arrivals = times[self._sources[level]] + weights[level]
            np.maximum.at(flat, cells[level].ravel(), arrivals.ravel())
        return times


def _levels(sources: IntArray, targets: IntArray, recorded: FloatArray) -> IntArray:
    count = len(recorded)
    following = targets[np.argsort(sources, kind="stable")]
    degrees = np.bincount(sources, minlength=count)
    firsts = np.cumsum(degrees) - degrees
    awaited = np.bincount(targets, minlength=count)
    earliest_first = iter(np.argsort(recorded, kind="stable"))
    levels, ready = np.full(count, -1), np.flatnonzero(awaited == 0)
    level = done = 0
    while done < count:
        if not len(ready):  # calls were matched wrongly, or a clock is off
            ready = np.array([next(node for node in earliest_first if levels[node] < 0)])
        levels[ready], level, done = level, level + 1, done + len(ready)
        own = degrees[ready]
        reached = following[
            np.arange(own.sum()) + np.repeat(firsts[ready] - own.cumsum() + own, own)
        ]
        np.subtract.at(awaited, reached, 1)
        ready = np.unique(reached[(awaited[reached] == 0) & (levels[reached] < 0)])
    return levels
