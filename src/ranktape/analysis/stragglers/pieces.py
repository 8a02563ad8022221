"""All tracks' work between their cuts, and which of it goes when a rank is made faster."""

from collections.abc import Sequence

import numpy as np

from ranktape.arrays.grouping import BoolArray, FloatArray, IntArray, medians_by, numbered
from ranktape.model.breakdown.tracks import FIXED, Durations, TrackTimes


class Pieces:
    """The tracks are laid end to end. A piece has the number of the cut at which it starts."""

    def __init__(self, timings: Sequence[TrackTimes], places: IntArray, roles: IntArray) -> None:
        """`places`, of shape (tracks, steps), has each track's steps that are kept."""
        self._cuts, work, steps = [], [], []
        for timing, own in zip(timings, places, strict=True):
            kept = timing.steps[own]
            first, last = timing.cuts.searchsorted([kept.starts[0], kept.ends[-1]])
            self._cuts.append(cuts := timing.cuts[first : last + 1])
            work += [timing.pieces[first:last], np.zeros((1, FIXED + 1), np.float32)]
            steps.append(np.searchsorted(kept.ends, cuts, "right").clip(max=len(own) - 1))
        counts = [len(cuts) for cuts in self._cuts]
        self._firsts = np.cumsum([0, *counts])
        self.cuts: IntArray = np.concatenate(self._cuts)
        self.steps: IntArray = np.concatenate(steps)  # between two steps, the later one
        self.linked = np.delete(np.arange(len(self.cuts)), self._firsts[1:] - 1)
        self._work = np.vstack(work)
        self._lengths: FloatArray = self._work.sum(axis=1, dtype=np.float64)

        cells = np.repeat(np.arange(len(timings)), counts) * places.shape[1] + self.steps
        calls = np.concatenate(
            [self.at(index, timing.calls) for index, timing in enumerate(timings)]
        )
        self._find_slots(cells, calls[calls >= 0], np.repeat(roles, places.shape[1]))

    def at(self, timing: int, times: IntArray) -> IntArray:
        """The numbers of a track's cuts at these times; -1 outside the steps that are kept."""
        cuts = self._cuts[timing]
        is_inside = (times >= cuts[0]) & (times <= cuts[-1])
        return np.where(is_inside, self._firsts[timing] + cuts.searchsorted(times), -1)

    def _find_slots(self, cells: IntArray, calls: IntArray, roles: IntArray) -> None:
        """A slot runs from one call to the next. Peers that make the same calls have the same."""
        begins = np.diff(cells, prepend=-1) != 0
        begins[calls] = True
        self._slots = np.cumsum(begins) - 1
        self._cells = cells[begins]  # of each slot; a cell is one track's step
        counts = np.bincount(self._cells)[self._cells]
        numbers = np.arange(len(self._cells))
        firsts = np.maximum.accumulate(np.where(np.diff(self._cells, prepend=-1) != 0, numbers, 0))
        self._alike = numbered(roles[self._cells], counts, numbers - firsts)

    def lengths_without(self, removed: Durations, evens: bool) -> FloatArray:
        lengths, cells = self._lengths.copy(), self._cells
        by_cell = removed.reshape(-1, FIXED).astype(float)
        is_untouched = (np.count_nonzero(by_cell, axis=1) == 0)[cells]
        for kind in np.flatnonzero(by_cell.any(axis=0)):
            work = np.bincount(self._slots, self._work[:, kind]).astype(float)
            wanted = by_cell[cells, kind]
            taken = self._evened(work, wanted) if evens else self._taken(work, wanted, is_untouched)
            lengths -= self._work[:, kind] * _ratio(taken, work)[self._slots]
        return lengths

    def _evened(self, work: FloatArray, wanted: FloatArray) -> FloatArray:
        """What is left is shared among a step's slots as it is on average."""
        cells = self._cells
        shape = np.bincount(self._alike, work).astype(float)[self._alike] * (work > 0)
        left = (np.bincount(cells, work)[cells] - wanted) * _ratio(
            shape, np.bincount(cells, shape)[cells]
        )
        return np.asarray(work - left)

    def _taken(self, work: FloatArray, wanted: FloatArray, is_untouched: BoolArray) -> FloatArray:
        """First from the slots that are longer than usual: a delay is seldom spread evenly."""
        cells, alike = self._cells, self._alike
        has_peer = np.bincount(alike, is_untouched)[alike] > 0
        of_peers = medians_by(alike[is_untouched], work[is_untouched], len(alike))[alike]
        is_used = (work > 0) & ~has_peer
        of_step = medians_by(cells[is_used], work[is_used], cells.max() + 1)[cells]
        surplus = (work - np.where(has_peer, of_peers, of_step)).clip(min=0)
        taken: FloatArray = surplus * _ratio(wanted, np.bincount(cells, surplus)[cells]).clip(0, 1)
        left, rest = wanted - np.bincount(cells, taken)[cells], work - taken
        taken += rest * _ratio(left, np.bincount(cells, rest)[cells]).clip(max=1)
        return taken


def _ratio(part: FloatArray, whole: FloatArray) -> FloatArray:
    ratio: FloatArray = np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
    return ratio
