"""The transfers in the timed steps, free of any wait for a late rank."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ranktape.analysis.links import thresholds
from ranktape.arrays.grouping import BoolArray, FloatArray, IntArray, largest_by, numbered
from ranktape.arrays.intervals import Intervals
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.collectives.calls import NAMES


@dataclass(frozen=True)
class Saving:
    """What the job would be like without the slow link."""

    steps: slice  # of the matrix: those in which it is slow
    factors: FloatArray  # (collectives,): on their transfers' times


class Transfers:
    """Each array has an item for each collective, unless it says otherwise.

    A collective's time is its quickest member's, which is the one that came last and so waited for
    nobody. That needs no common clock.
    """

    def __init__(self, breakdown: JobBreakdown, matrix: StepMatrix) -> None:
        matches, calls = breakdown.matches, breakdown.matches.calls
        self.matrix, self.step_count = matrix, len(matrix.numbers)
        self.hosts = {row["rank"]: row["host"] for row in breakdown.processes.values()}
        steps = np.full(len(calls), -1)
        for index, track in enumerate(matrix.tracks):
            rows, starts = matrix.calls_of(index, matches), track.steps.starts[matrix.places[index]]
            steps[rows] = starts.searchsorted(calls.start_ns[rows], "right") - 1
        is_small = calls.are(("barrier",)) | (calls.bytes > 0) & (
            calls.bytes < thresholds.MIN_BYTES
        )
        is_usable = matches.depends & (calls.size >= 0) & (matches.members >= calls.size)
        is_usable &= ~is_small & (calls.rank >= 0)
        count = int(matches.collective.max(initial=-1)) + 1
        usable = np.flatnonzero(is_usable)
        own, lengths = matches.collective[usable], (calls.end_ns - calls.start_ns)[usable]
        step, time_ns = largest_by(own, steps[usable], count), -largest_by(own, -lengths, count)
        is_kept = np.zeros(count, bool)
        is_kept[own] = (np.bincount(own)[own] == matches.members[usable]) & (step[own] >= 0)
        if not calls.size.all():
            is_kept[matches.collective[(matches.collective >= 0) & ~matches.is_whole]] = False

        self.rows = usable[is_kept[own]]  # of the job's calls
        self.of_row: IntArray = (np.cumsum(is_kept) - 1)[matches.collective[self.rows]]
        self._ranks, self._ends = calls.rank[self.rows], calls.end_ns[self.rows]
        self._sends = calls.name[self.rows] == NAMES.index("send")
        member = largest_by(self.of_row, self.rows)
        self.calls = calls[member]  # any one of each collective's
        self.step: IntArray = step[is_kept]
        self.time_ns: FloatArray = time_ns[is_kept].astype(np.float64)
        self.channel = numbered(self.calls.channel)

    def __len__(self) -> int:
        return len(self.step)

    @cached_property
    def members(self) -> list[list[int]]:
        """The ranks of each channel."""
        base = int(self._ranks.max()) + 1
        members: list[list[int]] = [[] for _ in range(self.channel.max() + 1)]
        for key in np.unique(self.channel[self.of_row] * base + self._ranks).tolist():
            members[key // base].append(key % base)
        return members

    @cached_property
    def host_counts(self) -> IntArray:
        """For each channel; 0 if its hosts are not known."""
        return np.array(
            [len({self.hosts[own] for own in ranks} - {None}) for ranks in self.members]
        )

    @cached_property
    def kind(self) -> IntArray:
        """Alike for collectives that should take equally long."""
        calls = self.calls
        return numbered(calls.operation, calls.bytes, calls.size, self.host_counts[self.channel])

    def sender_in(self, channel: int) -> int | None:
        """None unless that channel is one direction between two ranks."""
        senders = np.unique(self._ranks[self._sends & (self.channel[self.of_row] == channel)])
        return int(senders[0]) if len(senders) == 1 else None

    def spans(self, rank: int, chosen: BoolArray) -> Intervals:
        """When any of the chosen collectives was being transferred, on that rank's clock."""
        own = (self._ranks == rank) & chosen[self.of_row]
        lengths = self.time_ns[self.of_row[own]].astype(np.int64)
        return Intervals(self._ends[own] - lengths, self._ends[own]).merged()

    def are_in(self, steps: slice) -> BoolArray:
        inside: BoolArray = (self.step >= steps.start) & (self.step < steps.stop)
        return inside
