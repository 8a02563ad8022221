"""Pairs two ranks' calls where they carry no numbers, and the clocks cannot be trusted.

Position alone would do until the first lost event, or if the recordings began apart. So the pairs
must bear out that members of a collective end together, and else they are found by time.
"""

from dataclasses import dataclass

import numpy as np

from ranktape.arrays.grouping import BoolArray, IntArray, nearest
from ranktape.model.collectives.lines import Line, fit_line

_VOTERS = 96
_CANDIDATES = 4096
_TOGETHER_NS = 60_000
_DRIFT = 1e-4  # between two crystals
_MIN_VOTES, _MIN_SHARE = 3, 0.25


@dataclass(frozen=True)
class Sequence:
    """One process's calls on one channel, in order of start."""

    rows: IntArray
    operations: IntArray
    starts: IntArray
    ends: IntArray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: BoolArray | IntArray | slice) -> "Sequence":
        return Sequence(*(it[selection] for it in vars(self).values()))

    def moved(self, line: Line) -> "Sequence":
        shift = line.at(self.ends)
        return Sequence(self.rows, self.operations, self.starts + shift, self.ends + shift)


@dataclass(frozen=True)
class Pairs:
    own: IntArray
    theirs: IntArray
    line: Line  # puts the own times on their clock
    confirmed: int


_NONE = Pairs(np.empty(0, np.int64), np.empty(0, np.int64), Line(), 0)


def _end_together(own: Sequence, theirs: Sequence) -> BoolArray:
    shorter = np.minimum(own.ends - own.starts, theirs.ends - theirs.starts)
    together: BoolArray = np.abs(own.ends - theirs.ends) <= shorter / 2 + _TOGETHER_NS
    return together


def by_position(own: Sequence, theirs: Sequence, is_lenient: bool) -> Pairs:
    """Calls timed on a host, and sends, need only overlap: they may well end apart."""
    if len(own) != len(theirs) or (own.operations != theirs.operations).any():
        return _NONE
    line = fit_line(own.ends, theirs.ends - own.ends)
    own = own.moved(line)
    fits = _end_together(own, theirs)
    if is_lenient:
        fits |= (own.starts <= theirs.ends) & (theirs.starts <= own.ends)
    places = np.arange(len(own))
    return Pairs(places, places, line, int(fits.sum())) if fits.mean() > 0.6 else _NONE


def by_time(own: Sequence, theirs: Sequence, line: Line) -> Pairs:
    moved, found = own.moved(line), []
    for operation in np.intersect1d(own.operations, theirs.operations):
        mine = np.flatnonzero(own.operations == operation)
        others = np.flatnonzero(theirs.operations == operation)
        others = others[np.argsort(theirs.ends[others], kind="stable")]
        partners = others[nearest(theirs.ends[others], moved.ends[mine])]
        fits = _end_together(moved[mine], theirs[partners])
        closest_first = np.argsort(np.abs(moved.ends[mine] - theirs.ends[partners]), kind="stable")
        kept = closest_first[fits[closest_first]]
        kept = kept[np.unique(partners[kept], return_index=True)[1]]
        found.append((mine[kept], partners[kept]))
    if not found:
        return _NONE
    mine, partners = map(np.concatenate, zip(*found, strict=True))
    return Pairs(mine, partners, line, len(mine))


def by_vote(own: Sequence, theirs: Sequence) -> Pairs:
    """Each possible pair votes for an offset between the clocks."""
    first = max((min(len(own), len(theirs), _CANDIDATES) - _VOTERS) // 2, 0)
    voters = own[first : first + _VOTERS]
    # The near ones are far more likely, and far quicker to try.
    for reach in (_VOTERS // 4, _CANDIDATES // 2):
        candidates = theirs[max(first - reach, 0) : first + _VOTERS + reach]
        if line := _elected(voters, candidates):
            return _followed(own, theirs, line, first)
        if len(candidates) == len(theirs):
            break
    return _NONE


def _elected(voters: Sequence, candidates: Sequence) -> Line | None:
    mine, others = np.nonzero(voters.operations[:, None] == candidates.operations)
    offsets = candidates.ends[others] - voters.ends[mine]
    order = np.argsort(offsets)
    ordered = offsets[order]
    width = _TOGETHER_NS + int(_DRIFT * np.ptp(voters.ends))
    votes = np.searchsorted(ordered, ordered + width) - np.arange(len(ordered))
    if votes.max(initial=0) < max(_MIN_VOTES, _MIN_SHARE * min(len(voters), len(candidates))):
        return None
    winners = order[votes.argmax() :][: votes.max()]
    return fit_line(voters.ends[mine[winners]], offsets[winners])


def _followed(own: Sequence, theirs: Sequence, line: Line, first: int) -> Pairs:
    """Fits the line again over ever more calls, so that drift never carries it off."""
    reach = _VOTERS
    while True:
        near = own[max(first - reach, 0) : first + reach]
        pairs = by_time(near, theirs, line)
        if pairs.confirmed:
            line = fit_line(near.ends[pairs.own], theirs.ends[pairs.theirs] - near.ends[pairs.own])
        if len(near) == len(own):
            return by_time(own, theirs, line)
        reach *= 4
