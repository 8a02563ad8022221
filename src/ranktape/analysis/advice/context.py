"""The time that is judged: the timed steps, or else each GPU's whole recording as one window."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ranktape.analysis.advice.advice import Advice
from ranktape.analysis.stacks import Stacks
from ranktape.analysis.stored import stored_rows
from ranktape.arrays.grouping import BoolArray, FloatArray, as_arrays
from ranktape.arrays.intervals import Intervals
from ranktape.model.breakdown.gpu_time import GpuTime
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.time_by_name import readable
from ranktape.model.breakdown.tracks import TimeCategory
from ranktape.store.run import Run
from ranktape.util.queries import load_query
from ranktape.util.wording import duration, named_ranks

if TYPE_CHECKING:
    from ranktape.model.operators.sample import Sample

MIN_SHARE, MIN_SAVING_NS = 0.02, 1e6  # of the time judged, and in all: less is lost in noise
_MIN_PART_OF_WORST = 1 / 3  # of the worst track's loss, for another to be named with it

MIN_SETUP = 0.1  # of the time judged, in calls that set CUDA up
_STEADY, _FAR_BUSIER = 0.85, 0.1  # shares of the time for which a GPU is busy
_MIN_SHARE_OF_BUSIEST = 0.1  # of the busiest GPU's work
_FIRST_KERNELS, _MIN_KERNELS = 0.05, 100  # a start-up runs no greater share of that many or more
_FAR_WORSE = 1.15  # times the mean track's loss


class LateStart(NamedTuple):
    """The last part of a GPU's time, which follows a start-up."""

    length_ns: int
    busy_share: float


@dataclass(frozen=True)
class AdviceContext:
    """What each rule of advice reads. Arrays of times have shape (tracks, windows)."""

    run: Run
    breakdown: JobBreakdown
    matrix: StepMatrix | None
    sample: "Sample | None"
    process_ids: list[int]
    gpus: list[GpuTime | None]  # None for a track on a host

    @cached_property
    def stacks(self) -> Stacks:
        return Stacks(self.run)

    @property
    def has_gpu(self) -> bool:
        return any(self.gpus)

    @property
    def steps(self) -> int:
        """How many steps are timed; 0 if they are guessed, since those may be layers."""
        return 0 if self.matrix is None or self.matrix.is_guessed else len(self.matrix.numbers)

    def query(self, name: str, **fragments: object) -> str:
        return load_query("analysis.advice", name, **fragments)

    def ask(self, name: str, **fragments: object) -> list[tuple[Any, ...]]:
        return stored_rows(self.run, self.query(name, **fragments))

    def ask_sample(self, name: str, **fragments: object) -> list[tuple[Any, ...]]:
        """Asks the sample's operators and kernels. Without a sample there are no rows."""
        if self.sample is None:
            return []
        return self.sample.rows(lambda prefix: self.query(name, prefix=prefix, **fragments))

    def may_have_range(self, condition: str) -> bool:
        """False if the totals by name show that no range meets a condition on its name."""
        [(found,)] = self.ask("may_have_range", condition=condition)
        return bool(found)

    @cached_property
    def framework(self) -> str:
        [(name,)] = self.ask("framework")
        return str(name)

    def fitting(self, texts: Mapping[str, str]) -> str:
        return texts.get(self.framework, texts["other"])

    @cached_property
    def uses(self) -> frozenset[str]:
        """As in `processes.frameworks`."""
        return frozenset(name for (name,) in self.ask("parallelism") if name)

    def by_use(self, texts: Mapping[str, str]) -> str:
        """The first text whose framework the job uses, or else the last."""
        return next((texts[name] for name in texts if name in self.uses), [*texts.values()][-1])

    def host_bounds_ns(self, track: int) -> tuple[int, int]:
        if self.matrix is None:
            return self.bounds_ns(track)
        steps = self.matrix.tracks[track].marked.spans[self.matrix.places[track]]
        return int(steps.starts[0]), int(steps.ends[-1])

    def spans(self, track: int, condition: str) -> Intervals:
        """The ranges of a track's process that meet a condition, within the time judged."""
        start_ns, end_ns = self.host_bounds_ns(track)
        query = self.query(
            "spans",
            process_id=self.process_ids[track],
            start_ns=start_ns,
            end_ns=end_ns,
            condition=condition,
        )
        rows = as_arrays(self.run.stored("spans", query, lambda: self.run.sql(query).to_arrow()))
        return Intervals(rows["start_ns"], rows["end_ns"])

    def line_of(self, track: int, spans: Intervals, **options: Any) -> str | None:
        """The user's line on which a track's loop spends those times. See `Stacks.where`."""
        if not len(spans):
            return None
        return self.stacks.where(self.process_ids[track], self.tid(track), spans, **options)

    def line_in(self, track: int, condition: str) -> str | None:
        """Likewise, for the ranges that meet a condition."""
        [(has_stacks,)] = stored_rows(
            self.run, "select exists (from samples where kind = 'python')"
        )
        return self.line_of(track, self.spans(track, condition)) if has_stacks else None

    def costliest_calls(
        self, track: int, condition: str, within_ns: tuple[int, int] | None = None
    ) -> list[tuple[str, int, int]]:
        """The name, count and time of the few ranges that meet a condition and take the longest."""
        start_ns, end_ns = within_ns or self.host_bounds_ns(track)
        bounds = {"process_id": self.process_ids[track], "start_ns": start_ns, "end_ns": end_ns}
        return self.ask("host_calls", condition=condition, **bounds)

    def tid(self, track: int) -> int | None:
        return self.matrix.tracks[track].marked.tid if self.matrix else None

    def of_gpus(self, name: str) -> FloatArray:
        """A column of `GpuTime` or of `IdleBreakdown`; 0 on a host."""
        rows = np.zeros((len(self.gpus), len(self.matrix.numbers) if self.matrix else 1))
        for index, gpu in enumerate(self.gpus):
            if gpu:
                source = gpu if name in gpu.whole else gpu.idle_gaps
                rows[index] = (
                    source.steps[name][self.matrix.places[index]]
                    if self.matrix
                    else source.whole[name]
                )
        return rows

    @cached_property
    def length_ns(self) -> FloatArray:
        if self.matrix is None:
            return np.array(
                [gpu.whole["end_ns"] - gpu.whole["start_ns"] for gpu in self.gpus if gpu], float
            )
        lengths: FloatArray = self.matrix.times.sum(axis=2, dtype=np.float64)
        return lengths

    @cached_property
    def judged_ns(self) -> float:
        return self.total(self.length_ns) if self.matrix else float(self.length_ns.max(initial=0))

    @cached_property
    def own_ns(self) -> FloatArray:
        """Each window's length without what is, or may be, a wait for other ranks."""
        if self.matrix is None:
            return self.length_ns - self.of_gpus("communication_ns") + self.of_gpus("overlap_ns")
        return (
            self.length_ns - self.matrix.waiting_ns - self.matrix.times[:, :, TimeCategory.IN_CALL]
        )

    @cached_property
    def slowest_ns(self) -> float:
        """The time that a saving is a share of. Ranks that never meet have steps of their own."""
        own_ns = float(self.own_ns.sum(axis=1).max()) if self.matrix else 0
        return own_ns if own_ns > _FAR_WORSE * self.judged_ns else self.judged_ns

    def total(self, values: FloatArray) -> float:
        """The sum over the windows, for the mean track."""
        return float(values.sum(dtype=np.float64) / max(len(values), 1))

    @cached_property
    def late_start(self) -> LateStart | None:
        """Without steps, where the first GPU gets going, if much of its time comes before that."""
        if self.matrix or not self.gpus or not (gpu := self.gpus[0]):
            return None
        start_ns, end_ns = self.bounds_ns(0)
        span_ns, own = (
            max(end_ns - start_ns, 1),
            {"process_id": gpu.process_id, "device": gpu.device},
        )
        whole = 1 - gpu.whole["idle_ns"][0] / span_ns
        if whole > _STEADY - _FAR_BUSIER:
            return None

        def last(length_ns: int) -> LateStart:
            [(busy_ns,)] = self.ask("busy_since", since_ns=end_ns - length_ns, **own)
            return LateStart(length_ns, busy_ns / max(length_ns, 1))

        [(onset_ns, kernels)] = self.ask("kernel_onset", share=_FIRST_KERNELS, **own)
        if kernels >= _MIN_KERNELS and end_ns - onset_ns < span_ns / 3:
            return late if (late := last(end_ns - onset_ns)).busy_share > 2 * whole else None
        return late if (late := last(span_ns // 3)).busy_share >= _STEADY else None

    @cached_property
    def is_cold(self) -> bool:
        """So much goes to setting CUDA up that the allocations are start-up's too."""
        return self.steps < 2 and self.total(self.of_gpus("setup_ns")) >= MIN_SETUP * self.judged_ns

    @property
    def setup_ns(self) -> FloatArray:
        return self.of_gpus("setup_ns") + self.is_cold * self.of_gpus("allocation_ns")

    @property
    def is_starting_up(self) -> bool:
        """Then what the host does says little of the job, which a later recording would show."""
        return self.is_cold or self.late_start is not None

    def saving_ns(self, lost_ns: FloatArray) -> float:
        """A step lasts as long as its slowest track, so a faster one's loss only cuts its wait."""
        own, lost = self.own_ns, lost_ns
        if not self.steps:
            own, lost = own.sum(axis=1), lost.sum(axis=1)
        saving_ns = (own.max(axis=0) - (own - lost).max(axis=0)).sum()
        return float(min(saving_ns, lost_ns.sum(axis=1).max()))

    def is_worth(self, saving_ns: float, least_share: float = MIN_SHARE) -> bool:
        return saving_ns >= max(least_share * self.judged_ns, MIN_SAVING_NS)

    def losing(self, lost_ns: FloatArray) -> BoolArray:
        """The tracks that lose much, beside the worst."""
        totals = lost_ns.sum(axis=1)
        is_losing: BoolArray = totals >= _MIN_PART_OF_WORST * totals.max()
        return is_losing

    def bounds_ns(self, track: int) -> tuple[int, int]:
        gpu = self.gpus[track]
        assert gpu
        if self.matrix is None:
            return int(gpu.whole["start_ns"][0]), int(gpu.whole["end_ns"][0])
        places = self.matrix.places[track]
        return int(gpu.steps["start_ns"][places[0]]), int(gpu.steps["end_ns"][places[-1]])

    def ranks_of(self, process_ids: Iterable[int]) -> list[int]:
        known = self.breakdown.processes
        return sorted(
            {known[process_id]["rank"] for process_id in process_ids if process_id in known}
            - {None}
        )

    def ranks(self, tracks: BoolArray | None = None) -> list[int]:
        return self.ranks_of(
            self.process_ids if tracks is None else compress(self.process_ids, tracks)
        )

    def where(self, tracks: BoolArray) -> str:
        ranks = self.ranks(tracks)
        return f" on {named_ranks(ranks)}" if ranks and ranks != self.ranks() else ""

    def part(self, ns: float) -> str:
        """ "3.0 ms of each 20 ms step", or "3.0 s of 20 s"."""
        if self.steps:
            step = duration(self.slowest_ns / self.steps)
            return f"{duration(ns / self.steps)} of each {step} step"
        return f"{duration(ns)} of {duration(self.judged_ns)}"

    def part_lost(self, lost_ns: FloatArray) -> str:
        """Likewise, for the mean of the tracks that lose much. The saving may be the worst's."""
        mean_ns, worst_ns = self.total(lost_ns[self.losing(lost_ns)]), lost_ns.sum(axis=1).max()
        if worst_ns < _FAR_WORSE * mean_ns:
            return self.part(mean_ns)
        return f"{self.part(mean_ns)} ({duration(worst_ns / (self.steps or 1))} at worst)"

    def rate(self, count: float) -> str:
        """ "12 times a step", or "1,200 times"."""
        mean = count / (self.steps or 1)
        number = f"{mean:,.0f}" if mean >= 9.5 else f"{mean:.1f}".removesuffix(".0")
        return ("once" if number == "1" else f"{number} times") + (" a step" if self.steps else "")

    def advice(
        self,
        kind: str,
        summary: str,
        change: str,
        evidence: list[str],
        saving_ns: float | None,
        tracks: BoolArray | None = None,
        **details: Any,
    ) -> Advice:
        advice = Advice(kind, summary, change, evidence, ranks=self.ranks(tracks), details=details)
        if saving_ns is not None:
            saving_ns = min(saving_ns, self.slowest_ns)
            advice.saving_ms = saving_ns / 1e6
            advice.saving_share = saving_ns / self.slowest_ns
            advice.saving_ms_per_step = saving_ns / 1e6 / self.steps if self.steps else None
        return advice


def build_context(
    run: Run, breakdown: JobBreakdown, matrix: StepMatrix | None, sample: "Sample | None"
) -> AdviceContext:
    """The context has no tracks if there are neither steps nor kernels."""
    if matrix:
        gpus = {(gpu.process_id, gpu.device): gpu for gpu in breakdown.gpus}
        of_tracks = [
            None if track.device is None else gpus[track.process_id, track.device]
            for track in matrix.tracks
        ]
        return AdviceContext(
            run, breakdown, matrix, sample, [track.process_id for track in matrix.tracks], of_tracks
        )
    work = [int(gpu.whole["compute_ns"][0]) for gpu in breakdown.gpus]
    if not any(work):  # a benchmark of collectives or of copies
        work = [
            int((gpu.whole["communication_ns"] + gpu.whole["copy_ns"])[0]) for gpu in breakdown.gpus
        ]
    least_ns = _MIN_SHARE_OF_BUSIEST * max(work, default=0)
    used = [gpu for gpu, own in zip(breakdown.gpus, work, strict=True) if own > least_ns]
    return AdviceContext(run, breakdown, None, sample, [gpu.process_id for gpu in used], [*used])


def quoted_names(names: list[str]) -> str:
    """ "`a`, `b` and `c`"."""
    quoted = [f"`{readable(('op', name))}`" for name in names]
    return " and ".join(filter(None, (", ".join(quoted[:-1]), quoted[-1])))
