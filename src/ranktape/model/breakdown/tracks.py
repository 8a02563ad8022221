"""A lane is what sets a rank's pace: its GPU, or else the thread that runs its loop.

Every moment of a lane gets one label, so the labels add up to the step.
"""

import enum
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ranktape.arrays.grouping import BoolArray, FloatArray, IntArray
from ranktape.arrays.intervals import NOTHING, Intervals
from ranktape.model.collectives.waits import MatchedCollectives
from ranktape.model.steps.phases import counts_as
from ranktape.model.steps.sources import StepSource, step_source

Durations = NDArray[np.float32]  # in nanoseconds

WORK = ("data", "forward", "backward", "optimizer", "gc", "other")
PAUSES = ("checkpoint", "evaluation")


class TimeCategory(enum.IntEnum):
    BUSY = 0  # plus a place in WORK
    STARVED = len(WORK)  # likewise: a GPU is idle while its host is in that phase
    HELD = 2 * len(WORK)  # a GPU is idle, and its host is not seen to be the reason
    WAITING = enum.auto()  # for the last rank of a collective
    TRANSFER = enum.auto()  # after that
    IN_CALL = enum.auto()  # in a collective that is not known to depend on another rank
    PAUSE = enum.auto()  # plus a place in PAUSES


CATEGORIES = TimeCategory.PAUSE + len(PAUSES)
OTHER = WORK.index("other")
# The columns of `TrackTimes.pieces`: first WORK, and then these.
STARVED, HELD, FIXED = range(len(WORK), len(WORK) + 3)

Layer = tuple[int, Intervals]

NO_CALLS = slice(0, 0)

_PAINTED_PER_BATCH = 200_000


@dataclass(frozen=True)
class Steps:
    numbers: IntArray
    spans: Intervals  # on the host
    tid: int | None  # None if they are marked on the GPU
    follows_break: BoolArray  # recording stopped before it, or had not begun
    source: str
    mark: str

    @property
    def capabilities(self) -> StepSource:
        return step_source(self.source)


@dataclass(frozen=True)
class TrackTimes:
    """What one GPU or one thread did, in order."""

    steps: Intervals
    times: Durations  # by step and label
    before: Durations  # likewise, since the step before: an evaluation, and what came with it
    cuts: IntArray  # wherever something else may have waited for it, or it for something else
    pieces: Durations  # between the cuts, without those waits
    calls: IntArray  # when it was ready for each collective


@dataclass(frozen=True)
class HostTrack:
    """A GPU's host."""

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
    calls: slice  # in `MatchedCollectives`
    blocked: Intervals  # for each call, when the lane stood still until it ended
    ahead: IntArray  # for each call, the one that it queued behind, or -1
    host_track: HostTrack | None = None
    detailed: range | None = None  # the places of the steps that have cuts, unless all have

    @property
    def steps(self) -> Intervals:
        return self.timing.steps


def category_of(marked: str, base: int) -> int:
    phase = counts_as(marked)
    return TimeCategory.PAUSE + PAUSES.index(phase) if phase in PAUSES else base + WORK.index(phase)


def phase_layers(phases: dict[str, Intervals], base: int) -> list[Layer]:
    return [(category_of(marked, base), intervals) for marked, intervals in phases.items()]


def blocked_layers(
    matches: MatchedCollectives, calls: slice, blocked: Intervals
) -> Iterator[Layer]:
    own, latest = matches.calls[calls], matches.latest_ns[calls]
    # A host learns of a send's or receive's end only when it asks, which may be much later.
    was_over = own.is_directed & ~own.on_gpu & (latest <= blocked.starts)
    is_free = ~matches.depends[calls] | was_over
    yield (
        TimeCategory.WAITING,
        Intervals(blocked.starts, latest)[~is_free & (latest > blocked.starts)],
    )
    yield TimeCategory.TRANSFER, blocked[~is_free]
    yield TimeCategory.IN_CALL, blocked[is_free]


def categories_at(times: IntArray, layers: Iterable[Layer], default: int) -> IntArray:
    """The first layer that covers a time gives its label. The layers must be merged."""
    labels = np.full(len(times), default)
    for label, intervals in reversed([layer for layer in layers if len(layer[1])]):
        latest = np.searchsorted(intervals.starts, times, "right") - 1
        labels[(latest >= 0) & (times < intervals.ends[latest])] = label
    return labels


def _labels_in_order(times: IntArray, layers: list[Layer], default: int) -> IntArray:
    """Like `categories_at` for sorted times, which are far more than any one layer's intervals."""
    labels = np.full(len(times), default)
    for label, intervals in reversed([layer for layer in layers if len(layer[1])]):
        edges = times.searchsorted(np.column_stack((intervals.starts, intervals.ends)).ravel())
        lengths = np.diff(np.maximum.accumulate(edges), prepend=0, append=len(times))
        labels[np.repeat(np.arange(len(lengths)) % 2 == 1, lengths)] = label
    return labels


def attribute_time(cuts: IntArray, layers: Iterable[Layer], default: int) -> FloatArray:
    """The time under each label, between each cut and the next."""
    merged = [(label, spans.merged()) for label, spans in layers if len(spans)] or [
        (default, NOTHING)
    ]
    painted = np.zeros((max(len(cuts) - 1, 0), CATEGORIES))
    count = sum(len(spans) for _, spans in merged) // _PAINTED_PER_BATCH + 1
    for first, last in itertools.pairwise(
        np.unique(np.linspace(0, len(painted), count + 1, dtype=int))
    ):
        own = cuts[first : last + 1]
        near = [(label, spans.near(own[0], own[-1])) for label, spans in merged]
        bounds = np.concatenate(
            [own, *(side for _, spans in near for side in (spans.starts, spans.ends))]
        )
        bounds = np.sort(bounds[(bounds >= own[0]) & (bounds <= own[-1])], kind="stable")
        lengths = np.diff(bounds[:-1].searchsorted(own), append=len(bounds) - 1)
        pieces = np.repeat(np.arange(len(own)), lengths)
        cells = pieces * CATEGORIES + _labels_in_order(bounds[:-1], near, default)
        times = np.bincount(cells, np.diff(bounds), len(own) * CATEGORIES)
        painted[first:last] = times.reshape(-1, CATEGORIES)[:-1]
    return painted


def cuts_of(*times: IntArray) -> IntArray:
    ordered = np.sort(np.concatenate(times), kind="stable")  # most come in long sorted runs
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])
