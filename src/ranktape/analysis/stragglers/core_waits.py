"""How long each rank's loop ran and waited for a core, step by step."""

from functools import cached_property
from typing import Any

import numpy as np

from ranktape.analysis.cores import thresholds
from ranktape.analysis.cores.rule import CoreTime, is_wait_for_core, may_be_a_pool
from ranktape.analysis.cores.shortage import (
    Shortage,
    Survey,
    find_shortage,
    has_too_many_threads,
    read_surveys,
)
from ranktape.analysis.stragglers.peers import Excess
from ranktape.arrays.grouping import BoolArray, FloatArray, IntArray, as_arrays
from ranktape.arrays.intervals import Intervals
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import WORK
from ranktape.model.steps.phases import by_process
from ranktape.store.pushdown import of_processes
from ranktape.store.run import Run
from ranktape.util.queries import load_query


class CoreWaits:
    """`on_cpu_ns` and `wait_ns` have shape (tracks, steps). A track with no readings has NaN."""

    def __init__(self, run: Run, matrix: StepMatrix) -> None:
        self._run, self.matrix = run, matrix
        self._spans = [
            track.marked.spans[places]
            for track, places in zip(matrix.tracks, matrix.places, strict=True)
        ]
        self._bounds = (
            min(int(spans.starts[0]) for spans in self._spans),
            max(int(spans.ends[-1]) for spans in self._spans),
        )
        owners = [track.process_id for track in matrix.tracks]
        key = owners, self._bounds, len(matrix.numbers)
        times, readings = run.stored("core-waits", key, lambda: _read(run, owners, self._spans))
        self.on_cpu_ns: FloatArray = times[0]
        self.wait_ns: FloatArray = times[1]
        self.is_known: BoolArray = ~np.isnan(self.wait_ns[:, 0])
        self.is_by_step = readings * thresholds.MAX_STEPS_PER_READING >= self.wait_ns.size

    @cached_property
    def surveys(self) -> dict[int, Survey]:
        return read_surveys(self._run, *self._bounds)

    def shortage(self, track: int) -> Shortage:
        return find_shortage(self.surveys, self.matrix.tracks[track].rank or 0)

    def usual(self, is_peer: BoolArray) -> FloatArray | None:
        """The peers' two times, shape (2, steps). Without peers, it is the quicker half's."""
        if not self.is_known.any():
            return None
        peers = is_peer & self.is_known
        chosen, quantile = (peers, 0.5) if peers.any() else (self.is_known, 0.25)
        times = np.stack((self.on_cpu_ns[chosen], self.wait_ns[chosen]))
        usual: FloatArray = np.quantile(times, quantile, axis=1)
        return usual

    def compare(self, cells: Any, usual: FloatArray) -> tuple[CoreTime, CoreTime]:
        """The means in `cells`, an index into arrays of shape (tracks, steps), and the peers'."""
        own = (self.on_cpu_ns, self.wait_ns)
        theirs = (np.broadcast_to(times, self.wait_ns.shape) for times in usual)
        return (
            CoreTime(*(float(times[cells].mean()) for times in own)),
            CoreTime(*(float(times[cells].mean()) for times in theirs)),
        )

    def explains(self, excess: Excess, cells: Any, worst: int, usual: FloatArray | None) -> bool:
        """Whether the excess in `cells` is a wait for a core. `worst` is the track to survey."""
        on_gpu = self.matrix.on_gpu
        # A thread that spins while its GPU is slow loses nothing by waiting.
        if usual is None or (on_gpu and not excess.is_mostly_on_host(cells)):
            return False
        excess_ns = float(excess.total[cells].mean())
        by_phase = excess.by_phase[cells].mean(axis=0)
        own, theirs = self.compare(cells, usual)
        unseen_ns = float(by_phase[WORK.index("backward")]) if on_gpu else 0
        if is_wait_for_core(excess_ns, own, theirs, unseen_ns):
            return True
        if not may_be_a_pool(excess_ns, own, theirs, WORK[int(by_phase.argmax())]):
            return False
        rank = self.matrix.tracks[worst].rank or 0
        peers = [peer for peer in self.matrix.ranks(self.is_known) if peer != rank]
        return has_too_many_threads(self.surveys, rank, peers)


def _read(run: Run, owners: list[int], spans: list[Intervals]) -> tuple[FloatArray, int]:
    """Both times, shape (2, tracks, steps), and the number of readings within the steps."""
    times: FloatArray = np.full((2, len(owners), len(spans[0])), np.nan, np.float32)
    query = load_query("analysis.cores", "loop", condition=of_processes(set(owners)))
    rows, count = by_process(as_arrays(run.sql(query).to_arrow())), 0
    for track, (owner, steps) in enumerate(zip(owners, spans, strict=True)):
        if own := rows.get(owner):
            is_wait = own["is_wait"].astype(bool)
            found = [
                _in_steps(own["start_ns"][chosen], own["share"][chosen], steps)
                for chosen in (~is_wait, is_wait)
            ]
            if found[0] is not None and found[1] is not None:
                times[:, track] = found
                count += int((own["start_ns"][is_wait] > steps.starts[0]).sum())
    return times, count


def _in_steps(times_ns: IntArray, shares: FloatArray, steps: Intervals) -> FloatArray | None:
    """A step before the first reading or after the last is taken to be like the others."""
    if len(times_ns) < 2:
        return None
    since_ns = times_ns - times_ns[0]
    totals_ns = np.append(0, np.cumsum(shares[1:] * np.diff(since_ns)))
    starts, ends = (
        (edges - times_ns[0]).clip(0, since_ns[-1]) for edges in (steps.starts, steps.ends)
    )
    spent_ns = np.interp(ends, since_ns, totals_ns) - np.interp(starts, since_ns, totals_ns)
    lengths_ns, covered_ns = steps.ends - steps.starts, ends - starts
    if covered_ns.sum() <= thresholds.MIN_COVERED * lengths_ns.sum():
        return None
    whole_ns: FloatArray = spent_ns + (lengths_ns - covered_ns) * spent_ns.sum() / covered_ns.sum()
    return whole_ns
