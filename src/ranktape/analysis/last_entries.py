"""Who enters the collectives last."""

from dataclasses import dataclass

import numpy as np

from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix


@dataclass(frozen=True)
class LastEntries:
    """Both have a count for each track, over the timed steps."""

    last: list[int]
    matched: list[int]

    @property
    def usual(self) -> int | None:
        """The track that is last most often, if that is in most of its collectives."""
        track = int(np.argmax(self.last))
        return track if self.last[track] > self.matched[track] / 2 else None


def last_entries(breakdown: JobBreakdown, matrix: StepMatrix) -> LastEntries:
    matches = breakdown.matches
    rows = [matrix.calls_of(track, matches) for track in range(len(matrix.tracks))]
    rows = [own[matches.collective[own] >= 0] for own in rows]
    last = [int((matches.calls.start_ns[own] >= matches.latest_ns[own]).sum()) for own in rows]
    return LastEntries(last, list(map(len, rows)))
