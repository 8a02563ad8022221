"""The analysis of one attempt of a job, which every output reads."""

from collections.abc import Callable
from functools import cached_property

from ranktape.analysis import summaries, totals
from ranktape.analysis.advice import Advice, give_advice
from ranktape.analysis.findings import Finding
from ranktape.analysis.gpu_compute import compute_summary
from ranktape.analysis.kinds import detectors
from ranktape.analysis.report import Compute, JobRow, Report, TopNames
from ranktape.analysis.stragglers.detection import StragglerResult, find_stragglers
from ranktape.analysis.stragglers.peers import Peers
from ranktape.analysis.verdict import Recording, Verdict, find_obstacle, reach_verdict
from ranktape.model.breakdown.job import JobBreakdown, compute_breakdown
from ranktape.model.breakdown.step_matrix import StepMatrix, align_steps
from ranktape.model.compute.rules import Rules, load_rules
from ranktape.model.operators.sample import Sample, take_sample
from ranktape.store.run import Made, Run
from ranktape.util.errors import RanktapeError


class Analysis:
    """Each result is computed when it is first asked for, and only once. The run must be open."""

    def __init__(self, run: Run, attempt: int | None = None, rules: Rules | None = None) -> None:
        """`attempt` defaults to the last, and `rules` to ranktape's own."""
        [(attempts,)] = run.sql("select coalesce(max(attempt), 0) + 1 from processes")
        if attempt is not None and not 0 <= attempt < attempts:
            raise RanktapeError(
                f"there is no attempt {attempt}. Choose one from 0 to {attempts - 1}."
            )
        self.run, self.rules = run, rules or load_rules()
        self.attempt: int = attempts - 1 if attempt is None else attempt

    @cached_property
    def job(self) -> JobRow | None:
        return totals.job_facts(self.run, self.attempt)

    @cached_property
    def breakdown(self) -> JobBreakdown:
        """Each rank's time by step and category, and the job's matched collectives."""
        return _with_spill_limit(self.run, lambda: compute_breakdown(self.run, self.attempt))

    @cached_property
    def matrix(self) -> StepMatrix | None:
        """The timed steps of all ranks side by side; None if they share none."""
        return align_steps(self.breakdown)

    @cached_property
    def stragglers(self) -> StragglerResult:
        """Empty where the ranks cannot be compared."""
        if self.matrix is None or len(self.matrix.tracks) < 2 or self._obstacle:
            return StragglerResult()
        return find_stragglers(self.run, self.breakdown, self.matrix)

    @cached_property
    def peers(self) -> Peers | None:
        """The comparison of each rank with its peers that the verdict rests on."""
        if self.matrix is None or len(self.matrix.tracks) < 2:
            return None
        return self.stragglers.peers or Peers(self.matrix, self.breakdown.matches)

    @cached_property
    def findings(self) -> list[Finding]:
        """The faults and the notes of every registered detector."""
        return [finding for detector in detectors() for finding in detector.find(self)]

    @cached_property
    def verdict(self) -> Verdict:
        return reach_verdict(
            self.findings, self._recording, self.breakdown, self.matrix, self.stragglers.noise_ns
        )

    @cached_property
    def sample(self) -> Sample | None:
        """Some steps of some ranks, with kernels linked to operators; None without GPU work."""
        return take_sample(self.run, self.breakdown, self.matrix, self.rules)

    @cached_property
    def advice(self) -> list[Advice]:
        return give_advice(self.run, self.breakdown, self.matrix, self.sample)

    def top_names(self, top: int) -> TopNames:
        """The `top` operators, ranges and kernels that took the most time."""
        names = self._top_names
        if top > totals.NAMES_ON_PAGE:
            names = totals.top_names(self.run, self.attempt, top)
        return {
            "operators": names["operators"][:top],
            "ranges": names["ranges"][:top],
            "kernels": names["kernels"][:top],
        }

    def report(self, top: int = 10) -> Report:
        """What `report --format json` prints. `top` bounds the lists of names."""
        report = self._report
        return {**report, **self.top_names(top), "compute": _first(report["compute"], top)}

    @cached_property
    def _recording(self) -> Recording:
        return Recording.of(self.run, self.attempt)

    @cached_property
    def _obstacle(self) -> Verdict | None:
        return find_obstacle(self._recording, self.breakdown, self.matrix)

    @cached_property
    def _top_names(self) -> TopNames:
        return totals.top_names(self.run, self.attempt, totals.NAMES_ON_PAGE)

    @cached_property
    def _report(self) -> Report:
        return _with_spill_limit(self.run, self._gather)

    def _gather(self) -> Report:
        run, attempt, breakdown, matrix = self.run, self.attempt, self.breakdown, self.matrix
        return {
            "job": self.job,
            "verdict": self.verdict.as_row(),
            "findings": [finding.as_row() for finding in self.verdict.findings],
            "notes": [note.as_row() for note in self.verdict.notes],
            "advice": [advice.as_row() for advice in self.advice],
            "ranks": summaries.rank_rows(run, breakdown, matrix),
            "steps": summaries.step_facts(matrix) if matrix else None,
            "replay": self.stragglers.replay,
            "collectives": summaries.collective_totals(breakdown, matrix),
            "clock": summaries.clock_facts(breakdown),
            "gpu_time": list(summaries.gpu_totals(breakdown, matrix)),
            "compute": compute_summary(run, self.sample, attempt) if self.sample else None,
            **self._top_names,
            "gpus": totals.gpu_work(run, attempt),
            "gpu_metrics": totals.gpu_metrics(run, attempt),
            "diagnostics": totals.diagnostics(run),
        }


def _first(compute: Compute | None, top: int) -> Compute | None:
    return {**compute, "operators": compute["operators"][:top]} if compute else None


def _with_spill_limit(run: Run, work: Callable[[], Made]) -> Made:
    """The run's own limit comes back afterwards, for whatever its owner asks next."""
    [(limit,)] = run.sql("select current_setting('memory_limit')")
    try:
        return run.with_spill_limit(work)
    finally:
        run.sql(f"set memory_limit = '{limit}'")
