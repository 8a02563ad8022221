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
        by_kind = np.concatenate([own.T for own in work], axis=1)  # (kinds of work, pieces)
        self._lengths: FloatArray = by_kind.sum(axis=0, dtype=np.float64)
        # Most pieces have only one or two kinds, so each kind keeps just the pieces that have it.
        having = (np.flatnonzero(own != 0) for own in by_kind[:FIXED])
        self._work = [(pieces, by_kind[kind, pieces]) for kind, pieces in enumerate(having)]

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
        """Shape (pieces,), once `removed`, of shape (tracks, steps, kinds of work), is gone."""
        lengths, cells = self._lengths.copy(), self._cells
        by_cell = removed.reshape(-1, FIXED).astype(float)
        is_untouched = (np.count_nonzero(by_cell, axis=1) == 0)[cells]
        for kind in np.flatnonzero(by_cell.any(axis=0)):
            pieces, in_pieces = self._work[kind]
            if not len(pieces):
                continue
            slots = self._slots[pieces]
            work = np.bincount(slots, in_pieces, len(cells)).astype(float)
            wanted = by_cell[cells, kind]
            taken = self._evened(work, wanted) if evens else self._taken(work, wanted, is_untouched)
            lengths[pieces] -= in_pieces * _ratio(taken, work)[slots]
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
        """What each slot loses: first those longer than usual, as a delay is seldom even."""
        losing = np.flatnonzero((work > 0) & ~is_untouched)
        cells, alike, count = self._cells[losing], self._alike[losing], self._alike.max() + 1
        is_needed = np.bincount(alike, minlength=count) > 0
        peers = np.flatnonzero(is_untouched & is_needed[self._alike])
        has_peer = np.bincount(self._alike[peers], minlength=count)[alike] > 0
        of_peers = medians_by(self._alike[peers], work[peers], count)[alike]
        own, wanted = work[losing], wanted[losing]
        of_step = medians_by(cells[~has_peer], own[~has_peer], self._cells[-1] + 1)[cells]
        surplus = (own - np.where(has_peer, of_peers, of_step)).clip(min=0)
        first = surplus * _ratio(wanted, np.bincount(cells, surplus)[cells]).clip(0, 1)
        left, rest = wanted - np.bincount(cells, first)[cells], own - first
        taken = np.zeros_like(work)
        taken[losing] = first + rest * _ratio(left, np.bincount(cells, rest)[cells]).clip(max=1)
        return taken


def _ratio(part: FloatArray, whole: FloatArray) -> FloatArray:
    ratio: FloatArray = np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
    return ratio
