"""All lanes' work between their cuts, and which of it goes when a rank is made faster."""

import numpy as np

from ranktape.analysis.timing.exchanges import Exchanges
from ranktape.analysis.timing.grid import Grid
from ranktape.analysis.timing.lanes import FIXED, Times
from ranktape.ingest.arrays import Flags, Numbers, Reals, medians_by, numbered


class Pieces:
    """The lanes are laid end to end. A piece has the number of the cut at which it starts."""

    def __init__(self, grid: Grid, exchanges: Exchanges, roles: Numbers) -> None:
        lanes, steps = grid.lanes, len(grid.numbers)
        starts = grid.of_steps([lane.steps.starts for lane in lanes])
        ends = grid.of_steps([lane.steps.ends for lane in lanes])
        found: dict[str, list[Numbers]] = {}
        offset = 0
        for index, lane in enumerate(lanes):
            first, last = lane.cuts.searchsorted([starts[index, 0], ends[index, -1]])
            cuts, calls = lane.cuts[first : last + 1], exchanges.calls[lane.calls]
            is_kept = (calls.start_ns >= cuts[0]) & (lane.blocked.ends <= cuts[-1])
            is_kept &= (exchanges.collective[lane.calls] >= 0) & (calls.start_ns < cuts[-1])
            step = np.searchsorted(ends[index], cuts, "right").clip(max=steps - 1)
            parts = {
                "cuts": cuts,
                "work": np.vstack((lane.pieces[first:last], np.zeros(FIXED + 1, np.float32))),
                "linked": offset + np.arange(len(cuts) - 1),
                "near_step": step,
                "cell": np.where(cuts >= starts[index, step], index * steps + step, -1),
                "step_starts": offset + cuts.searchsorted(starts[index : index + 1]),
                "step_ends": offset + cuts.searchsorted(ends[index : index + 1]),
                "calls": lane.calls.start + np.flatnonzero(is_kept),
                "call_starts": offset + cuts.searchsorted(calls.start_ns[is_kept]),
                "call_ends": offset + cuts.searchsorted(lane.blocked.ends[is_kept]),
                "blocked_ns": (lane.blocked.ends - lane.blocked.starts)[is_kept],
            }
            for name, part in parts.items():
                found.setdefault(name, []).append(part)
            offset += len(cuts)
        joined = {name: np.concatenate(parts) for name, parts in found.items()}
        self.cuts: Numbers = joined["cuts"]
        self.linked: Numbers = joined["linked"]  # the cuts that are not a lane's last
        self.near_step: Numbers = joined["near_step"]  # between two steps, the later one
        self.step_starts, self.step_ends = joined["step_starts"], joined["step_ends"]
        self.calls, self.blocked_ns = joined["calls"], joined["blocked_ns"]
        self.call_starts, self.call_ends = joined["call_starts"], joined["call_ends"]
        self._work = joined["work"]
        self._lengths = self._work.sum(axis=1, dtype=np.float64)
        self._find_slots(joined["cell"], np.repeat(roles, steps))

    def _find_slots(self, cells: Numbers, roles: Numbers) -> None:
        """A slot runs from one call to the next. Peers that make the same calls have the same."""
        begins = np.diff(cells, prepend=-2) != 0
        begins[self.call_starts] = True
        self._slots = np.cumsum(begins) - 1
        self._cells = cells[begins]  # of each slot; a cell is one lane's step
        counts = np.bincount(self._cells + 1, minlength=len(roles) + 1)[self._cells + 1]
        numbers = np.arange(len(self._cells))
        firsts = np.maximum.accumulate(np.where(np.diff(self._cells, prepend=-2) != 0, numbers, 0))
        self._alike = numbered(roles[self._cells], counts, numbers - firsts)

    def lengths_without(self, removed: Times) -> Reals:
        lengths, cells = self._lengths.copy(), self._cells
        by_cell = np.vstack((removed.reshape(-1, FIXED), np.zeros(FIXED)))  # the last is cell -1
        is_untouched = ~by_cell.any(axis=1)[cells] & (cells >= 0)
        for kind in np.flatnonzero(by_cell.any(axis=0)):
            work = np.bincount(self._slots, self._work[:, kind])
            taken = self._taken(work, by_cell[cells, kind], is_untouched)
            lengths -= self._work[:, kind] * _ratio(taken, work)[self._slots]
        return lengths

    def _taken(self, work: Reals, wanted: Reals, is_untouched: Flags) -> Reals:
        """First from the slots that are longer than usual, since a delay is seldom spread evenly."""
        cells, alike = self._cells + 1, self._alike
        has_peer = np.bincount(alike, is_untouched)[alike] > 0
        of_peers = medians_by(alike[is_untouched], work[is_untouched], len(alike))[alike]
        is_used = (work > 0) & ~has_peer
        of_step = medians_by(cells[is_used], work[is_used], cells.max() + 1)[cells]
        surplus = (work - np.where(has_peer, of_peers, of_step)).clip(min=0)
        taken = surplus * _ratio(wanted, np.bincount(cells, surplus)[cells]).clip(0, 1)
        left, rest = wanted - np.bincount(cells, taken)[cells], work - taken
        return taken + rest * _ratio(left, np.bincount(cells, rest)[cells]).clip(max=1)


def _ratio(part: Reals, whole: Reals) -> Reals:
    ratio: Reals = np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)
    return ratio
