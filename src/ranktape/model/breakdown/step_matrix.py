"""The steps that all tracks have, side by side, with the warm-up set apart."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from ranktape.arrays.grouping import BoolArray, FloatArray, IntArray, nearest
from ranktape.arrays.intervals import Intervals
from ranktape.model.breakdown.iterations import in_shared_iterations
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.tracks import PAUSES, WORK, Durations, RankTrack, TimeCategory
from ranktape.model.collectives.waits import MatchedCollectives
from ranktape.model.steps.warm_up import MIN_STEPS, count_warm_up

_MIN_EMPTY = 2  # last steps with no GPU work, which show that its records ended early
_NEARLY_WHOLE = 0.8  # of the first steps' GPU work


@dataclass(frozen=True)
class StepMatrix:
    tracks: list[RankTrack]
    numbers: IntArray  # (steps,): as the first track counts them
    places: IntArray  # (tracks, steps): indexes into each track's own steps
    warm_up: int  # how many steps came before these
    warm_up_ns: float
    cut_short: int = 0  # how many steps came after these, with some or all GPU records missing

    @cached_property
    def times(self) -> Durations:
        """Time by category, shape (tracks, steps, CATEGORIES)."""
        return np.stack(
            [track.timing.times[own] for track, own in zip(self.tracks, self.places, strict=True)]
        )

    @cached_property
    def step_ns(self) -> FloatArray:
        """For each step, the mean over the tracks."""
        lengths: FloatArray = self.times.sum(axis=2, dtype=np.float64).mean(axis=0)
        return lengths

    @cached_property
    def between(self) -> Durations:
        """What came between each step and the one before, shape (tracks, steps, PAUSES)."""
        pairs = zip(self.tracks, self.places, strict=True)
        times = np.stack([track.timing.before[own] for track, own in pairs])
        saving = times[:, :, TimeCategory.PAUSE]
        return np.dstack((saving, times.sum(axis=2) - saving))

    @property
    def pauses(self) -> Durations:
        """Pauses within each step or just before it, shape (tracks, steps, PAUSES)."""
        before = self.between.copy()
        is_idle = [track.marked.capabilities.generates for track in self.tracks]
        before[is_idle, :, PAUSES.index("evaluation")] = 0
        return self.times[:, :, TimeCategory.PAUSE :] + before

    @property
    def waiting_ns(self) -> Durations:
        return self.times[:, :, TimeCategory.WAITING]

    @property
    def on_gpu(self) -> bool:
        return all(track.device is not None for track in self.tracks)

    @property
    def paused_share(self) -> float:
        """Of the run, for evaluations and checkpoints."""
        longest = self.pauses.sum(axis=2).max(axis=0)
        return float(longest.sum() / self.run_ns)

    @property
    def run_ns(self) -> float:
        return float(self.step_ns.sum() + self.between.sum(axis=(1, 2)).mean())

    def without_pauses(self) -> "StepMatrix":
        """The steps in which no rank evaluated, saved or waited for that, if enough are left."""
        is_inside = self.times[:, :, TimeCategory.PAUSE :].sum(axis=(0, 2)) > 0
        is_paused = is_inside | (self.between.sum(axis=(0, 2)) > 0)
        if not self.tracks[0].marked.capabilities.ends_with_work:
            is_paused[1:] |= is_inside[:-1]
        if (~is_paused).sum() < MIN_STEPS:
            return self
        return self.of_steps(~is_paused)

    @property
    def is_detailed(self) -> BoolArray:
        """For each step, whether all tracks have its cuts."""
        is_detailed = np.ones(len(self.numbers), bool)
        for track, places in zip(self.tracks, self.places, strict=True):
            if track.detailed:
                is_detailed &= (places >= track.detailed.start) & (places < track.detailed.stop)
        return is_detailed

    def of_steps(self, chosen: BoolArray) -> "StepMatrix":
        return replace(self, numbers=self.numbers[chosen], places=self.places[:, chosen])

    @property
    def is_guessed(self) -> bool:
        return self.tracks[0].marked.capabilities.is_guess

    @property
    def varies(self) -> bool:
        """The steps do different work, as a server's prefills and decodes do."""
        return self.tracks[0].marked.capabilities.varies

    @property
    def is_opaque(self) -> bool:
        """Each step is one call, as TensorFlow's are, and its passes and collectives are unseen."""
        return not self.tracks[0].marked.capabilities.has_phases and not self.on_gpu

    @property
    def keeps_in_step(self) -> bool:
        """Whether the tracks' waits for each other are known from their sleeps."""
        return all(track.keeps_in_step for track in self.tracks)

    @cached_property
    def asleep_ns(self) -> FloatArray:
        """Within the framework's calls, shape (tracks, steps)."""
        return self._within_steps([track.asleep for track in self.tracks])

    @cached_property
    def in_script_ns(self) -> FloatArray:
        """Outside those calls, and in no phase, shape (tracks, steps)."""
        return self._within_steps([track.in_script for track in self.tracks])

    def _within_steps(self, spans: list[Intervals]) -> FloatArray:
        every = zip(spans, self.tracks, self.places, strict=True)
        return np.array([own.covered_within(track.steps[at]) for own, track, at in every], float)

    def ranks(self, chosen: BoolArray | IntArray) -> list[int]:
        tracks = (self.tracks[it] for it in np.arange(len(self.tracks))[chosen])
        return sorted({track.rank for track in tracks if track.rank is not None})

    def calls_of(self, index: int, matches: MatchedCollectives) -> IntArray:
        """The rows of one track's calls in these steps."""
        track, places = self.tracks[index], self.places[index]
        bounds = track.steps.starts[places[0]], track.steps.ends[places[-1]]
        first, last = np.searchsorted(matches.calls.start_ns[track.calls], bounds)
        return np.arange(track.calls.start + first, track.calls.start + last)


def align_steps(breakdown: JobBreakdown) -> StepMatrix | None:
    """A track with far fewer steps than the others, as an evaluator has, is left out."""
    tracks = [
        track for track in breakdown.tracks if np.median(track.steps.ends - track.steps.starts) > 0
    ]
    if not tracks:
        return None
    is_on_one_clock = breakdown.clock_error_ns is not None and breakdown.matches.depends.any()
    if is_on_one_clock:
        tracks = in_shared_iterations(tracks)
    usual = np.median([len(track.steps) for track in tracks])
    # Steps that are single calls all train, and the slowest asynchronous worker makes the fewest.
    is_training = not tracks[0].marked.capabilities.has_phases
    fewest = min(usual / 4, MIN_STEPS + 1) if is_training else usual / 4
    tracks = [track for track in tracks if len(track.steps) >= fewest]
    numbers = [
        track.marked.numbers + (_shift(track, tracks[0]) if is_on_one_clock else 0)
        for track in tracks
    ]
    shared = reduce(np.intersect1d, numbers)
    if not len(shared):
        return None
    places = np.stack([np.flatnonzero(np.isin(number, shared)) for number in numbers])
    every = StepMatrix(tracks, shared, places, 0, 0)
    whole = _steps_with_all_records(every)
    cut_short, shared, places = len(shared) - whole, shared[:whole], places[:, :whole]
    every = StepMatrix(tracks, shared, places, 0, 0) if cut_short else every
    own_ns = np.sort(every.times[:, :, : TimeCategory.WAITING].sum(axis=2), axis=0)[
        (len(tracks) - 1) // 2
    ]
    first = count_warm_up(shared, own_ns, tracks[0].marked.capabilities)
    matrix = StepMatrix(
        tracks, shared[first:], places[:, first:], first, every.step_ns[:first].sum(), cut_short
    )
    return matrix if matrix.times.any(axis=(1, 2)).all() else None


def _steps_with_all_records(every: StepMatrix) -> int:
    """A profiler whose buffers are full loses one thread's kernels after another's."""
    busy_ns, count = every.times[:, :, : len(WORK)].sum(axis=(0, 2)), len(every.numbers)
    if not every.on_gpu or busy_ns[-1] or not busy_ns.any():
        return count
    if busy_ns[-_MIN_EMPTY]:  # one that the recording's end cut, or a server's empty batch
        return count - 1
    usual_ns = np.median(busy_ns[busy_ns > 0][: max(count // 4, MIN_STEPS)])
    return int(np.flatnonzero(busy_ns >= _NEARLY_WHOLE * usual_ns)[-1]) + 1


def _shift(track: RankTrack, first: RankTrack) -> int:
    """Recordings that began apart count their steps apart."""
    if track.marked.capabilities.is_numbered and len(track.steps) == len(first.steps):
        return 0
    partners = nearest(first.steps.ends, track.steps.ends)
    shifts, counts = np.unique(
        first.marked.numbers[partners] - track.marked.numbers, return_counts=True
    )
    return int(shifts[counts.argmax()])
