"""Puts all hosts on one clock, from the fact that the members of a collective end together.

Starts are never used: a late start is what a slow rank looks like.
"""

import math
from dataclasses import dataclass

import numpy as np

from ranktape.arrays.grouping import BoolArray, IntArray, groups_of, largest_by, numbered, spread
from ranktape.model.collectives.calls import POINT_TO_POINT, SYNCHRONISING, Calls
from ranktape.model.collectives.lines import Line, fit_line

_MIN_TO_JUDGE = 5
_RESOLUTION_NS = 1000


@dataclass(frozen=True)
class Fit:
    line: Line  # added to a clock's times
    error_ns: int  # nine ends in ten agree this closely afterwards
    anchor: int  # the clock that it is put on


def fit_clocks(
    calls: Calls, matched: IntArray, clocks: IntArray, machines: IntArray
) -> dict[int, Fit]:
    """`clocks` numbers each call's clock. The lowest of those that are linked is their anchor.

    `machines` says for each clock which others are likely the same one. Those are moved only if
    they differ by more than the fit's error.
    """
    is_usable = (matched >= 0) & calls.are((*SYNCHRONISING, *POINT_TO_POINT))
    calls, matched, clocks = calls[is_usable], matched[is_usable], clocks[is_usable]
    is_synchronising = calls.are(SYNCHRONISING)
    sources = numbered(calls.channel, calls.name)
    ends, is_placed = calls.end_ns.copy(), np.zeros(len(calls), bool)
    errors = np.zeros(len(calls), np.int64)
    fits: dict[int, Fit] = {}
    rows_of = {int(clocks[rows[0]]): rows for rows in groups_of(clocks)}

    def place(clock: int, fit: Fit) -> None:
        rows, fits[clock] = rows_of[clock], fit
        ends[rows] += fit.line.at(ends[rows])
        is_placed[rows], errors[rows] = True, fit.error_ns

    for anchor in (clock for clock in rows_of if clock not in fits):
        place(anchor, Fit(Line(), 0, anchor))
        while len(linked := _linked(matched, is_placed, is_synchronising)):
            known = np.flatnonzero(is_placed)[::-1]
            partner = np.zeros(matched.max() + 1, np.int64)
            partner[matched[known]] = known
            for own in groups_of(clocks[linked]):
                rows, clock = linked[own], int(clocks[linked[own[0]]])
                partners = partner[matched[rows]]
                line, error_ns = _fitted(ends[rows], ends[partners] - ends[rows], sources[rows])
                error_ns = round(math.hypot(error_ns, np.median(errors[partners])))
                twin = next(it for it in (*fits, clock) if machines[it] == machines[clock])
                if twin in fits and _agree(line, fits[twin].line, ends[rows], error_ns):
                    line = fits[twin].line
                place(clock, Fit(line, error_ns, anchor))
    return fits


def _linked(matched: IntArray, is_placed: BoolArray, is_synchronising: BoolArray) -> IntArray:
    """The calls with a partner that is placed. Sends count only where nothing better is left."""
    is_linked = ~is_placed & largest_by(matched, is_placed)[matched]
    best = is_linked & is_synchronising
    return np.flatnonzero(best if best.any() else is_linked)


def _fitted(times: IntArray, differences: IntArray, sources: IntArray) -> tuple[Line, float]:
    """Fits the kind of collective whose ends agree best, and then all that agree with it."""
    best, scatter = fit_line(times, differences), math.inf
    for rows in [np.arange(len(times)), *groups_of(sources)]:
        if len(rows) >= min(_MIN_TO_JUDGE, len(times)):
            line = fit_line(times[rows], differences[rows])
            own_scatter = spread(differences[rows] - line.at(times[rows])) + _RESOLUTION_NS
            if own_scatter < scatter / 2:
                best, scatter = line, own_scatter
    agreeing = np.abs(differences - best.at(times)) <= 10 * scatter
    times, differences = times[agreeing], differences[agreeing]
    line = fit_line(times, differences)
    return line, max(np.quantile(np.abs(differences - line.at(times)), 0.9), _RESOLUTION_NS)


def _agree(one: Line, other: Line, times: IntArray, error_ns: int) -> bool:
    return bool(np.abs(one.at(times) - other.at(times)).max() <= 2 * error_ns)
