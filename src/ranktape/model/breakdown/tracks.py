"""A track is what sets a rank's pace: its GPU, or else the thread that runs its loop.

Every moment of a track is in one category, so the categories add up to the step.
"""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.intervals import NOTHING, Intervals
from ranktape.arrays.layers import Layer
from ranktape.model.collectives.waits import MatchedCollectives
from ranktape.model.steps.phases import counts_as
from ranktape.model.steps.steps import Steps

Durations = NDArray[np.float32]  # in nanoseconds

WORK = ("data", "forward", "backward", "optimizer", "gc", "other")
PAUSES = ("checkpoint", "evaluation")


class TimeCategory(enum.IntEnum):
    BUSY = 0  # plus an index into WORK
    IDLE_HOST_BOUND = len(WORK)  # likewise: a GPU is idle while its host is in that phase
    IDLE_UNEXPLAINED = 2 * len(WORK)  # a GPU is idle, and its host is not seen to be the reason
    WAITING = enum.auto()  # for the last rank of a collective
    TRANSFER = enum.auto()  # after that
    IN_CALL = enum.auto()  # in a collective that is not known to depend on another rank
    PAUSE = enum.auto()  # plus an index into PAUSES


CATEGORIES = TimeCategory.PAUSE + len(PAUSES)
OTHER = WORK.index("other")
# The columns of `TrackTimes.pieces`: first WORK, and then these.
IDLE_HOST_BOUND, IDLE_UNEXPLAINED, FIXED = range(len(WORK), len(WORK) + 3)

NO_CALLS = slice(0, 0)


@dataclass(frozen=True)
class TrackTimes:
    """What one GPU or one thread did, in order."""

    steps: Intervals  # (steps,)
    times: Durations  # (steps, CATEGORIES)
    before: Durations  # (steps, CATEGORIES): since the step before, such as an evaluation
    cuts: IntArray  # (cuts,): wherever it may have waited for something, or been waited for
    pieces: Durations  # (cuts - 1, FIXED + 1): between the cuts, without those waits
    calls: IntArray  # (calls,): when it was ready for each collective


@dataclass(frozen=True)
class HostTrack:
    """The thread that launches a GPU's work."""

    timing: TrackTimes
    launches: Intervals  # each from a cut of the host to a cut of the GPU that must follow it
    waits: Intervals  # and the other way round


@dataclass(frozen=True)
class RankTrack:
    process_id: int
    rank: int | None
    device: int | None
    marked: Steps
    timing: TrackTimes
    calls: slice  # its rows of `MatchedCollectives`
    blocked: Intervals  # (calls,): when the track stood still until each call ended
    ahead: IntArray  # (calls,): the call that each one queued behind, or -1
    host_track: HostTrack | None = None
    detailed: range | None = None  # the indexes of the steps that have cuts, unless all have
    # Where a step is one call: when the process slept in it, and when only the script ran.
    asleep: Intervals = NOTHING
    in_script: Intervals = NOTHING
    keeps_in_step: bool = False  # with other such tracks, so its longer sleeps count as waits

    @property
    def steps(self) -> Intervals:
        return self.timing.steps


def category_of(marked: str, base: int) -> int:
    phase = counts_as(marked)
    return TimeCategory.PAUSE + PAUSES.index(phase) if phase in PAUSES else base + WORK.index(phase)


def phase_layers(phases: dict[str, Intervals], base: int) -> list[Layer]:
    return [(category_of(marked, base), intervals) for marked, intervals in phases.items()]


def blocked_layers(matches: MatchedCollectives, blocked: Intervals) -> Iterator[Layer]:
    """Splits the time for which one track was blocked. `matches` are of its own calls."""
    calls, latest = matches.calls, matches.latest_ns
    # A host learns of a send's or receive's end only when it asks, which may be much later.
    was_over = calls.is_directed & ~calls.on_gpu & (latest <= blocked.starts)
    is_free = ~matches.depends | was_over
    waiting = Intervals(blocked.starts, latest)[~is_free & (latest > blocked.starts)]
    yield TimeCategory.WAITING, waiting
    yield TimeCategory.TRANSFER, blocked[~is_free]
    yield TimeCategory.IN_CALL, blocked[is_free]
