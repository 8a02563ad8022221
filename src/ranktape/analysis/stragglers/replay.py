"""Runs the job again on paper, with some of its work taken away.

Each lane keeps its order and its gaps. A collective begins when its last member arrives, and a lane
that stood still for it goes on after the transfer.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ranktape.analysis.stragglers.network import Network
from ranktape.analysis.stragglers.pieces import Pieces
from ranktape.analysis.timing.exchanges import Exchanges
from ranktape.analysis.timing.grid import Grid
from ranktape.analysis.timing.lanes import Times
from ranktape.ingest.arrays import Numbers, Reals, medians_by, nearest, numbered

_QUEUED_NS = 30_000  # a kernel that starts this soon after another was waiting for its stream
_CALLS_IN_A_STRETCH, _FEWEST_STEPS_IN_A_STRETCH = 2000, 8


@dataclass(frozen=True)
class Scenario:
    removed: Times  # by lane, step and kind of work. Work is added where it is negative.
    evens_transfers: bool = False


class Replay:
    """A long run is cut into stretches that are replayed side by side, each from its true start."""

    def __init__(self, grid: Grid, exchanges: Exchanges, roles: Numbers) -> None:
        self._steps = len(grid.numbers)
        self._pieces = pieces = Pieces(grid, exchanges, roles)
        rows, begins, ends = pieces.calls, pieces.call_starts, pieces.call_ends
        per_step = max(len(rows) // (len(grid.lanes) * self._steps), 1)
        length = max(_CALLS_IN_A_STRETCH // per_step, _FEWEST_STEPS_IN_A_STRETCH)
        bounds = np.linspace(0, self._steps, -(-self._steps // length) + 1).astype(int)
        self._lasts = pieces.step_ends[:, bounds[1:] - 1]
        firsts = np.column_stack((pieces.step_starts[:, 0], self._lasts[:, :-1]))
        recorded = (pieces.cuts - pieces.cuts[0]).astype(float)
        self._began = recorded[firsts].max(axis=0)
        self.recorded_step_ns = self._step_ns(recorded[:, None])[0]

        # The nodes: every cut, then a start for each lane's stretch, then each collective.
        chain = np.arange(len(recorded))
        chain[firsts.ravel()] = len(recorded) + np.arange(firsts.size)
        stretch = np.searchsorted(bounds, pieces.near_step, "right") - 1
        own = numbered(exchanges.collective[rows], stretch[begins])
        nodes = len(recorded) + firsts.size + own
        ahead = _queued_behind(exchanges, rows, stretch[begins])
        is_queued = ahead >= 0
        resumes = (pieces.blocked_ns > 0) & exchanges.depends[rows]
        resumes &= stretch[begins] == stretch[ends - 1]
        self._transfers = _transfers(exchanges, pieces)
        self._queued = ahead[is_queued]
        self._queue_gaps = (recorded[begins] - recorded[ends[ahead]])[is_queued]
        self._resumes = np.flatnonzero(resumes)
        self._arrivals = int((~is_queued).sum())
        sources = (
            chain[pieces.linked],
            chain[begins[~is_queued]],
            nodes[self._queued],
            nodes[resumes],
        )
        targets = (pieces.linked + 1, nodes[~is_queued], nodes[is_queued], ends[resumes])

        met = np.zeros(own.max(initial=-1) + 1)
        met[own] = exchanges.latest_ns[rows] - pieces.cuts[0]
        every = np.concatenate((recorded, recorded[firsts.ravel()], met))
        self._network = Network(np.concatenate(sources), np.concatenate(targets), every)
        self._starts = np.full(len(every), -np.inf)
        self._starts[chain[firsts.ravel()]] = recorded[firsts.ravel()]

    def step_ns(self, scenarios: Sequence[Scenario]) -> Reals:
        """For each, the mean time from one step to the next."""
        weights = []
        for scenario in scenarios:
            transfers = self._transfers[scenario.evens_transfers]
            parts = (
                self._pieces.lengths_without(scenario.removed)[self._pieces.linked],
                np.zeros(self._arrivals),
                transfers[self._queued] + self._queue_gaps,
                transfers[self._resumes],
            )
            weights.append(np.concatenate(parts))
        return self._step_ns(self._network.times(self._starts, np.column_stack(weights)))

    def _step_ns(self, times: Reals) -> Reals:
        lengths: Reals = times[self._lasts].max(axis=0) - self._began[:, None]
        return lengths.sum(axis=0) / self._steps


def _queued_behind(exchanges: Exchanges, rows: Numbers, stretches: Numbers) -> Numbers:
    """For each call, the one whose end let it start, or -1. Its own work was ready earlier."""
    calls, ahead = exchanges.calls[rows], np.full(len(rows), -1)
    if not len(rows):
        return ahead
    # All lanes on one axis.
    origin, span = calls.start_ns.min(), np.ptp(calls.start_ns) + np.ptp(calls.end_ns) + 10**9
    base = numbered(calls.process_id) * span - origin
    order = np.argsort(base + calls.end_ns)
    ahead = order[nearest((base + calls.end_ns)[order], base + calls.start_ns)]
    gaps = base + calls.start_ns - (base + calls.end_ns)[ahead]
    is_queued = calls.on_gpu & (gaps >= 0) & (gaps < _QUEUED_NS) & exchanges.depends[rows[ahead]]
    is_queued &= (calls.start_ns[ahead] < calls.start_ns) & (stretches[ahead] == stretches)
    return np.where(is_queued, ahead, -1)


def _transfers(exchanges: Exchanges, pieces: Pieces) -> dict[bool, Reals]:
    """As they were, and evened out."""
    rows, calls = pieces.calls, exchanges.calls[pieces.calls]
    transfers = (pieces.cuts[pieces.call_ends] - exchanges.latest_ns[rows]).astype(float)
    is_polled = calls.is_directed & ~calls.on_gpu
    transfers[is_polled] = np.minimum(transfers, pieces.blocked_ns)[is_polled]
    alike = numbered(calls.name, calls.bytes, calls.size)
    usual = medians_by(alike, transfers)[alike]
    # Where the last member's call was lost, the wait for it would pass for a transfer.
    is_whole = exchanges.is_whole[rows]
    return {False: np.where(is_whole, transfers, np.minimum(transfers, usual)), True: usual}
