"""The two jobs of a diff, each as its events show it or as its history does."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.diff.changes import Measure
from ranktape.analysis.diff.cycles import find_period
from ranktape.analysis.diff.result import SideFacts
from ranktape.analysis.diff.summarised_steps import SummarisedSteps
from ranktape.analysis.report import HistoryFacts, StepFacts
from ranktape.analysis.summaries import phase_columns, step_facts
from ranktape.arrays.grouping import FloatArray, IntArray
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import WORK
from ranktape.model.collectives.calls import NAMES
from ranktape.store.run import Run
from ranktape.util.errors import RanktapeError
from ranktape.util.queries import Row
from ranktape.util.span import Span


@dataclass(frozen=True)
class Side(ABC):
    name: str
    analysis: Analysis
    size: int  # in tracks
    numbers: IntArray
    step_ns: FloatArray  # without pauses
    paused_share: float

    @cached_property
    def period(self) -> int:
        return find_period(self.numbers, self.step_ns)

    def measure(self, times: FloatArray) -> Measure:
        """Of a time for each step."""
        return Measure.of(times, self.numbers % self.period)

    def measure_phase(self, times: FloatArray) -> Measure:
        """Of some tracks' rows of `phases`."""
        return self.measure(times.mean(axis=0))

    @property
    def unfinished(self) -> list[Row]:
        if self.analysis.span:
            return []
        ranks = (row for row in self.analysis.breakdown.processes.values() if row["role"] == "main")
        return [rank for rank in ranks if rank["state"] in ("failed", "killed")]

    @property
    def history(self) -> HistoryFacts | None:
        """If that is what is compared."""
        return None

    def facts(self) -> SideFacts:
        return {
            "input": self.name,
            "ranks": self.size,
            "steps": self.step_facts(),
            "findings": [finding.as_row() for finding in self.analysis.verdict.findings],
            "history": self.history,
        }

    @abstractmethod
    def step_facts(self) -> StepFacts: ...

    @abstractmethod
    def phases(self) -> dict[str, FloatArray]:
        """Times of shape (tracks, steps). Waits only mirror other ranks' work, and are left out."""

    @abstractmethod
    def ranks(self, tracks: IntArray) -> list[int]: ...


@dataclass(frozen=True)
class EventSide(Side):
    matrix: StepMatrix  # without the steps that a pause held up

    def step_facts(self) -> StepFacts:
        return step_facts(self.matrix)

    def phases(self) -> dict[str, FloatArray]:
        columns = phase_columns(self.matrix.times.astype(float))
        return {name: columns[name] for name in (*WORK, "transfer")}

    def ranks(self, tracks: IntArray) -> list[int]:
        return self.matrix.ranks(tracks)

    def transfers(self) -> dict[str, FloatArray]:
        """Each kind of collective's mean transfer time over the tracks, shape (steps,)."""
        matrix, matches = self.matrix, self.analysis.breakdown.matches
        totals, transfer_ns = np.zeros((len(NAMES), len(matrix.numbers))), matches.transfer_ns
        for index, (track, places) in enumerate(zip(matrix.tracks, matrix.places, strict=True)):
            rows = matrix.calls_of(index, matches)
            starts, spans = matches.calls.start_ns[rows], track.steps[places]
            steps = np.searchsorted(spans.ends, starts)
            transfers = transfer_ns[rows] * (starts >= spans.starts[steps])
            np.add.at(totals, (matches.calls.name[rows], steps), transfers)
        return dict(zip(NAMES, totals / len(matrix.tracks), strict=True))


@dataclass(frozen=True)
class HistorySide(Side):
    steps: SummarisedSteps

    @cached_property
    def history(self) -> HistoryFacts | None:
        history = self.analysis.history
        return history.facts(self.analysis.history_ledger) if history else None

    def step_facts(self) -> StepFacts:
        return {
            "source": "summary",
            "mark": "step",
            "timed": len(self.numbers),
            "first": int(self.numbers[0]),
            "last": int(self.numbers[-1]),
            "warm_up": self.steps.warm_up,
            "warm_up_ms": self.steps.warm_up_ns / 1e6,
            "mean_ms": float(self.step_ns.mean() / 1e6),
            "median_ms": float(np.median(self.step_ns) / 1e6),
        }

    def phases(self) -> dict[str, FloatArray]:
        return self.steps.phases

    def measure_phase(self, times: FloatArray) -> Measure:
        measure = Measure.of(times.mean(axis=0), self.steps.sampled_numbers % self.period)
        is_sample = times.shape[1] < len(self.numbers)  # whose plain mean is that of all the steps
        return replace(measure, mean_ns=float(times.mean())) if is_sample else measure

    def ranks(self, tracks: IntArray) -> list[int]:
        return [self.steps.ranks[track] for track in tracks]


def side_of(name: str, analysis: Analysis) -> EventSide:
    if (whole := analysis.matrix) is None and analysis.history:
        raise RanktapeError(
            f"the last events of {name} have no steps to compare. Its history can be compared only "
            "with that of another run of `ranktape monitor`, and without --step-range."
        )
    if whole is None:
        raise RanktapeError(
            f"{name} has no steps to compare. If a range marks them, name it with --step-range; "
            "`ranktape stats` gives totals without steps."
        )
    matrix = whole.without_pauses()
    times = matrix.numbers, matrix.step_ns, whole.paused_share
    return EventSide(name, analysis, len(matrix.tracks), *times, matrix)


def history_side_of(name: str, run: Run, span: Span | None) -> HistorySide | None:
    """None if the run has no history."""
    steps = SummarisedSteps(has_warm_up=not span)
    try:
        analysis = Analysis(run, span=span, on_steps=steps.add)
        if not analysis.history:
            return None
    except RanktapeError as error:
        raise RanktapeError(f"in {name}: {error}") from None
    paused_share = steps.paused_ns / max(steps.paused_ns + float(steps.step_ns.sum()), 1)
    times = steps.numbers, steps.step_ns, paused_share
    return HistorySide(name, analysis, len(steps.ranks), *times, steps)
