"""Attributes a track's time slice by slice, and keeps only its steps' times and its pieces."""

from collections.abc import Iterable

import numpy as np

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.intervals import Intervals
from ranktape.arrays.layers import Layer, attribute_time, cuts_of
from ranktape.model.breakdown.time_slices import TimeSlice
from ranktape.model.breakdown.tracks import CATEGORIES, FIXED, Durations, TimeCategory, TrackTimes
from ranktape.model.steps.steps import Steps
from ranktape.util.times import NEVER


class TimeAttributor:
    def __init__(self, steps: Intervals, marked: Steps, default: int) -> None:
        self._steps, self._marked, self._default = steps, marked, default
        self._bounds = np.append(steps.starts, steps.ends)
        self._at_bounds, self._so_far = (
            np.zeros((len(self._bounds), CATEGORIES)),
            np.zeros(CATEGORIES),
        )
        self._due = [self._bounds]
        self._cuts: list[IntArray] = []
        self._pieces: list[Durations] = []

    def cut(self, *times: IntArray) -> None:
        """No time may be in a slice that is already attributed."""
        self._due += times

    def attribute(self, time_slice: TimeSlice, layers: Iterable[Layer]) -> None:
        due, edges = np.concatenate(self._due), np.array([time_slice.start_ns, time_slice.end_ns])
        self._due = [due[due >= time_slice.end_ns]]
        cuts = cuts_of(due[time_slice.holds(due)], edges[np.abs(edges) < NEVER])
        between = attribute_time(cuts, layers, self._default, CATEGORIES)

        so_far = np.cumsum(np.vstack((self._so_far, between)), axis=0)
        own = time_slice.holds(self._bounds)
        self._at_bounds[own] = so_far[cuts.searchsorted(self._bounds[own])]
        self._so_far = so_far[-1].copy()
        columns = (
            between[:, : TimeCategory.IDLE_HOST_BOUND],
            between[:, TimeCategory.IDLE_HOST_BOUND : TimeCategory.IDLE_UNEXPLAINED].sum(axis=1),
            between[:, TimeCategory.IDLE_UNEXPLAINED],
            between[:, TimeCategory.IN_CALL :].sum(axis=1),
        )
        self._cuts.append(cuts[:-1])
        self._pieces.append(np.column_stack(columns).astype(np.float32))

    def timing(self, calls: IntArray, *times: IntArray) -> TrackTimes:
        """Cuts the track only at the steps, the calls and these times, and joins the rest."""
        cuts = cuts_of(self._bounds, calls, *times)
        places = np.concatenate(self._cuts).searchsorted(cuts)
        pieces = np.concatenate([*self._pieces, np.zeros((1, FIXED + 1), np.float32)])
        self._cuts, self._pieces = [], []
        pieces = np.add.reduceat(pieces, places)[:-1]
        pieces[np.diff(places) == 0] = 0

        at_starts, at_ends = np.split(self._at_bounds, 2)
        gaps = (at_starts - np.roll(at_ends, 1, axis=0)) * ~self._marked.follows_break[:, None]
        within, before = (it.astype(np.float32) for it in (at_ends - at_starts, gaps))
        return TrackTimes(self._steps, within, before, cuts, pieces, calls)
