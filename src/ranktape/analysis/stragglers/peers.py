"""How much longer each lane's own work takes than its peers', step by step.

Waits are no part of it, so a rank that is late only because it waited in another group has none.
"""

from dataclasses import dataclass

import numpy as np

from ranktape.analysis.timing.exchanges import Exchanges
from ranktape.analysis.timing.grid import Grid
from ranktape.analysis.timing.lanes import FIXED, HELD, OTHER, STARVED, WORK, Label, Times
from ranktape.ingest.arrays import Flags, Numbers, groups_of

_BUSY, _HOST = slice(0, len(WORK)), slice(FIXED, None)
_SAME_PACE = 0.02


@dataclass(frozen=True)
class Excess:
    """Each is by lane and step."""

    removable: Times  # and by kind of work, as a replay takes it away
    busy: Times  # and by phase
    stalled: Times  # likewise: a GPU was idle because its host was slow there
    usual: Times  # likewise: the peers' own busy time

    @property
    def total(self) -> Times:
        total: Times = self.removable.sum(axis=2)
        return total

    @property
    def held(self) -> Times:
        return self.removable[:, :, HELD]

    @property
    def by_phase(self) -> Times:
        return self.busy + self.stalled


class Peers:
    def __init__(self, grid: Grid, exchanges: Exchanges) -> None:
        times, lanes = grid.times, grid.lanes
        starved = times[:, :, Label.STARVED : Label.HELD]
        host = np.stack(
            [
                idle if lane.host is None else lane.host[places]
                for lane, places, idle in zip(lanes, grid.places, starved, strict=True)
            ]
        )
        self._work = np.dstack(
            (times[:, :, _BUSY], starved.sum(axis=2), times[:, :, Label.HELD], host)
        )
        self.roles, calls = _roles(grid, exchanges)
        self.has_calls = bool(calls.any())
        # A checkpoint or an evaluation has unmarked work around it.
        self.is_paused: Flags = (times[:, :, Label.PAUSE :] + grid.between).any(axis=2)
        self._lost_calls = calls < self._by_role(calls, np.ones(len(lanes), bool), np.max)
        self._lost_calls &= (calls < np.median(calls, axis=1, keepdims=True)) & (
            lanes[0].device is not None
        )
        paces = times.sum(axis=2).mean(axis=1)
        # Lanes that keep in step with no collective wait for each other in some way unseen.
        self._waits_unseen = not self.has_calls and np.ptp(paces) < _SAME_PACE * paces.mean()

    @property
    def own(self) -> Times:
        own: Times = self._work[:, :, :FIXED].sum(axis=2)
        return own

    def over_others(self) -> Excess:
        """Against the median of the others in the same role, or else of all the others."""
        usual = _median_of_others(self._work)
        for members in groups_of(self.roles):
            if 1 < len(members) < len(self.roles):
                usual[members] = _median_of_others(self._work[members])
        return self._excess(usual)

    def over(self, is_sound: Flags) -> Excess:
        """Against the sound lanes in the same role, or else all the sound ones."""
        return self._excess(self._by_role(self._work, is_sound, np.median))

    def over_mean(self) -> Times:
        work = self._work[:, :, :FIXED] - self.unseen_waits()
        surplus: Times = work - work.mean(axis=0)
        return surplus

    def unseen_waits(self) -> Times:
        """Where a collective's kernel was lost, the wait in it looks like an idle GPU."""
        waits = np.zeros((*self._lost_calls.shape, FIXED), np.float32)
        if self._lost_calls.any():
            surplus = self._work - self._by_role(self._work, np.ones(len(waits), bool), np.median)
            waits[:, :, STARVED] = (surplus[:, :, STARVED] - _host_delay(surplus)).clip(min=0)
            waits[:, :, HELD] = self._work[:, :, HELD]
        return waits * self._lost_calls[:, :, None]

    def _by_role(self, values: Times, is_counted: Flags, summary: np.ufunc) -> Times:
        usual = np.empty(values.shape, np.float32)
        for members in groups_of(self.roles):
            counted = members[is_counted[members]]
            usual[members] = summary(values[counted if len(counted) else is_counted], axis=0)
        return usual

    def _excess(self, usual: Times) -> Excess:
        surplus = self._work - usual
        for other in (OTHER, FIXED + OTHER):
            surplus[:, :, other][self.is_paused] = surplus[:, :, other][self.is_paused].clip(max=0)
        removable = surplus[:, :, :FIXED]
        # A GPU whose host ran ahead during a wait shows no gaps, so a gap alone proves nothing.
        removable[:, :, STARVED] = np.minimum(removable[:, :, STARVED], _host_delay(surplus))
        removable[:, :, HELD][self._lost_calls] = 0
        if self._waits_unseen:
            removable[:, :, STARVED] = removable[:, :, STARVED].clip(min=0)
            removable[:, :, HELD] = 0
            if not self._work[:, :, STARVED].any():
                removable[:, :, OTHER] = 0
        slower = surplus[:, :, _HOST].clip(min=0)
        shares = slower / slower.sum(axis=2, keepdims=True).clip(min=1)
        stalled = shares * removable[:, :, STARVED, None].clip(min=0)
        return Excess(removable, removable[:, :, _BUSY], stalled, usual[:, :, _BUSY])


def _host_delay(surplus: Times) -> Times:
    """The peers' hosts may wait unseen in some phase, so one phase may say more than the sum."""
    host = surplus[:, :, _HOST]
    delay: Times = np.maximum(host.sum(axis=2), host.max(axis=2)).clip(min=0)
    return delay


def _median_of_others(values: Times) -> Times:
    ordered, others = np.sort(values, axis=0), len(values) - 1
    middles = [
        np.where(values > ordered[place], ordered[place], ordered[place + 1])
        for place in ((others - 1) // 2, others // 2)
    ]
    median: Times = (middles[0] + middles[1]) / 2
    return median


def _roles(grid: Grid, exchanges: Exchanges) -> tuple[Numbers, Numbers]:
    """Lanes that make the same kinds of call share a role. Also counts each one's calls by step."""
    kinds, counts = [], []
    for lane, places in zip(grid.lanes, grid.places, strict=True):
        calls, steps = exchanges.calls[lane.calls], lane.steps[places]
        keys = (calls.name * 3 + calls.direction + 1) * (1 << 32) + calls.size
        distinct, repeats = np.unique(keys, return_counts=True)
        kinds.append(distinct[repeats > len(lane.steps) / 2].tobytes())
        counts.append(
            np.diff(np.searchsorted(calls.start_ns, [steps.starts, steps.ends]), axis=0)[0]
        )
    numbers = {kind: number for number, kind in enumerate(dict.fromkeys(kinds))}
    return np.array([numbers[kind] for kind in kinds]), np.stack(counts)
