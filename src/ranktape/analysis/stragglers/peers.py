"""How much longer each track's own work takes than its peers', step by step.

Waits are no part of it, so a rank that is late only because it waited in another group has none.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ranktape.analysis.stragglers import thresholds
from ranktape.arrays.grouping import BoolArray, IntArray, groups_of
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import (
    CATEGORIES,
    FIXED,
    IDLE_HOST_BOUND,
    IDLE_UNEXPLAINED,
    OTHER,
    WORK,
    Durations,
    RankTrack,
    TimeCategory,
    TrackTimes,
)
from ranktape.model.collectives.waits import MatchedCollectives

# The kinds of work: those of a track's pieces, and then its host's by phase.
_BUSY, _OWN, _HOST = slice(0, len(WORK)), slice(0, FIXED), slice(FIXED, None)


@dataclass(frozen=True)
class Excess:
    """Time above the peers'. Of a GPU's excess and its host's, the larger counts.

    The fields have shape (tracks, steps, kinds of work), `by_phase` and `usual_by_phase` have
    (tracks, steps, phases), and the rest (tracks, steps).
    """

    removable: Durations
    peers: Durations

    @cached_property
    def sides(self) -> tuple[Durations, Durations]:
        """The track's own excess, and its host's."""
        return self.removable[:, :, _OWN].sum(axis=2), self.removable[:, :, _HOST].sum(axis=2)

    @cached_property
    def is_on_host(self) -> BoolArray:
        own, host = self.sides
        is_on_host: BoolArray = host > np.abs(own)
        return is_on_host

    @cached_property
    def total(self) -> Durations:
        return self._larger(self.removable)

    @property
    def usual_total(self) -> Durations:
        return self._larger(self.peers)

    def _larger(self, work: Durations) -> Durations:
        larger: Durations = np.where(
            self.is_on_host, work[:, :, _HOST].sum(axis=2), work[:, :, _OWN].sum(axis=2)
        )
        return larger

    @cached_property
    def by_phase(self) -> Durations:
        return np.where(
            self.is_on_host[:, :, None], self.removable[:, :, _HOST], self.removable[:, :, _BUSY]
        )

    @property
    def usual_by_phase(self) -> Durations:
        return np.where(
            self.is_on_host[:, :, None], self.peers[:, :, _HOST], self.peers[:, :, _BUSY]
        )

    def is_mostly_on_host(self, cells: Any) -> bool:
        return bool(self.is_on_host[cells].mean() > 0.5)

    @property
    def held(self) -> Durations:
        return self.removable[:, :, IDLE_UNEXPLAINED]


class Peers:
    def __init__(
        self, matrix: StepMatrix, matches: MatchedCollectives, blames_idle_gpus: bool = False
    ) -> None:
        """`blames_idle_gpus` counts unexplained idle time as work.

        That is a last resort, since such a GPU mostly waits for something unrecorded.
        """
        times, tracks = matrix.times, matrix.tracks
        self._work = np.stack(
            [_work_of(track)[own] for track, own in zip(tracks, matrix.places, strict=True)]
        )
        self._has_host = np.array([track.host_track is not None for track in tracks])
        self.roles, calls = _roles(matrix, matches)
        self._generates = np.array([track.marked.capabilities.generates for track in tracks])
        self.has_calls = bool(calls.any())
        # A checkpoint or an evaluation has unmarked work around it.
        self._is_paused = matrix.pauses.sum(axis=2) > 0
        self._is_paused &= ~self._is_paused.all(axis=0)
        self._on_gpu = matrix.on_gpu
        # Where a collective's kernel was lost, the wait in it looks like an idle GPU.
        self._lost_calls = (calls < np.median(calls, axis=1, keepdims=True)) & matrix.on_gpu
        paces = times.sum(axis=2).mean(axis=1)
        # Tracks that keep in step with no collective wait for each other in some way unseen.
        self.waits_unseen = bool(
            not self.has_calls
            and not matrix.keeps_in_step
            and np.ptp(paces) < thresholds.SAME_PACE * paces.mean()
        )
        is_wait = self._lost_calls | (self.waits_unseen or not blames_idle_gpus)
        self.unrecorded_waits = np.zeros_like(self._work)
        self.unrecorded_waits[:, :, IDLE_UNEXPLAINED] = self._work[:, :, IDLE_UNEXPLAINED] * is_wait
        self._work -= self.unrecorded_waits

    def comparable(self, track: int) -> BoolArray:
        """Stages of a pipeline should take equally long, but generators and learners need not."""
        is_comparable: BoolArray = self._generates == self._generates[track]
        return is_comparable

    @cached_property
    def over_others(self) -> Excess:
        """The excess over the median of the others in the same role, or else of all the others."""
        usual = self._work.copy()
        roles = groups_of(self.roles) if self.roles.any() else []
        for members in (*groups_of(self._generates.astype(int)), *roles):
            if len(members) > 1:
                usual[members] = _median_of_others(self._work[members])
        return self._excess(usual)

    def over(self, is_healthy: BoolArray) -> Excess:
        """The excess over the healthy tracks in the same role, or else all the healthy ones."""
        usual = np.empty_like(self._work)
        for members in groups_of(self.roles):
            healthy = members[is_healthy[members]]
            others = np.flatnonzero(is_healthy & self.comparable(members[0]))
            peers = next(it for it in (healthy, others, members) if len(it))
            usual[members] = np.median(self._work[peers], axis=0)
        return self._excess(usual)

    def over_itself(self) -> tuple[Excess, Excess]:
        """The excess over a track's own quick steps; and that, less the others' rise."""
        quick = np.quantile(self._work, thresholds.QUICK_QUANTILE, axis=1, keepdims=True).astype(
            np.float32
        )
        shared = _median_of_others(self._work - quick, lower=True)
        return self._excess(np.broadcast_to(quick, shared.shape)), self._excess(quick + shared)

    def over_mean(self) -> Durations:
        return self.removal(self._work - self._work.mean(axis=0))

    def removal(self, surplus: Durations) -> Durations:
        """A surplus as a replay takes it. Where a GPU's host is unknown, its gaps stand in."""
        surplus = surplus.copy()
        surplus[~self._has_host, :, IDLE_HOST_BOUND] = surplus[~self._has_host, :, _HOST].sum(
            axis=2
        )
        return surplus

    def _excess(self, usual: Durations) -> Excess:
        surplus = self._work - usual
        unmarked = surplus[:, :, FIXED + OTHER if self._on_gpu else OTHER]
        for track in np.flatnonzero(self._is_paused.any(axis=1)):
            ordinary = unmarked[track, ~self._is_paused[track]]
            most = max(np.median(ordinary), 0) if len(ordinary) else 0
            unmarked[track, self._is_paused[track]] = unmarked[track, self._is_paused[track]].clip(
                max=most
            )
        if self.waits_unseen:
            unmarked[:] = 0
        surplus[:, :, _HOST][self._lost_calls & ~self._has_host[:, None]] = 0
        return Excess(surplus, usual)


def _work_of(track: RankTrack) -> Durations:
    times = _times_of(track.timing)
    if track.host_track:
        host = _times_of(track.host_track.timing)[:, _BUSY]
    else:
        host = times[:, TimeCategory.IDLE_HOST_BOUND : TimeCategory.IDLE_UNEXPLAINED]
    columns = (times[:, _BUSY], np.zeros(len(times)), times[:, TimeCategory.IDLE_UNEXPLAINED], host)
    return np.column_stack(columns).astype(np.float32)


def _times_of(timing: TrackTimes) -> Durations:
    """A step's times, with a delay at its very start, which looks like the evaluation's."""
    is_unmarked = np.isin(np.arange(CATEGORIES), [WORK.index("gc"), OTHER])
    times: Durations = timing.times + timing.before * is_unmarked
    return times


def _median_of_others(values: Durations, lower: bool = False) -> Durations:
    ordered, others = np.sort(values, axis=0), len(values) - 1
    low, high = (
        np.where(values > ordered[place], ordered[place], ordered[place + 1])
        for place in ((others - 1) // 2, others // 2)
    )
    median: Durations = low if lower else (low + high) / 2
    return median


def _roles(matrix: StepMatrix, matches: MatchedCollectives) -> tuple[IntArray, IntArray]:
    """Each track's role, shape (tracks,), and its number of calls, shape (tracks, steps).

    Tracks that make the same kinds of call share a role.
    """
    kinds, counts = [], []
    for track, places in zip(matrix.tracks, matrix.places, strict=True):
        calls, steps = matches.calls[track.calls], track.steps[places]
        keys = (calls.name.astype(np.int64) * 3 + calls.direction + 1) * (1 << 32) + calls.size
        distinct, repeats = np.unique(keys, return_counts=True)
        usual = distinct[repeats > len(track.steps) / 2].tobytes()
        kinds.append((track.marked.capabilities.generates, usual))
        counts.append(
            np.diff(np.searchsorted(calls.start_ns, [steps.starts, steps.ends]), axis=0)[0]
        )
    numbers = {kind: number for number, kind in enumerate(dict.fromkeys(kinds))}
    return np.array([numbers[kind] for kind in kinds]), np.stack(counts)
