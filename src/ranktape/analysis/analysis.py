"""The analysis of one attempt of a job, which every output reads."""

from collections.abc import Callable, Iterator
from functools import cached_property

from ranktape.analysis import summaries, totals
from ranktape.analysis.advice import Advice, badput, give_advice
from ranktape.analysis.advice.context import AdviceContext, build_context
from ranktape.analysis.bottleneck.headline import find_bottleneck
from ranktape.analysis.compiles import compile_rows
from ranktape.analysis.failures import find_failures
from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput.delays import Delay, find_delays
from ranktape.analysis.goodput.ledger import Attempt, Ledger, draw_up
from ranktape.analysis.goodput.loss import within
from ranktape.analysis.goodput.losses_at_ends import losses_without_steps
from ranktape.analysis.goodput.losses_in_steps import losses_in_steps
from ranktape.analysis.goodput.periods import Periods, known_time_ns
from ranktape.analysis.goodput.unmarked import UnmarkedTime, find_unmarked_time
from ranktape.analysis.goodput.wall_time import WallTime, read_wall_times
from ranktape.analysis.gpu_compute import compute_summary, unmatched_rules
from ranktape.analysis.hidden_waits import HiddenWait, find_hidden_wait
from ranktape.analysis.history.findings import said_once, verdict_on_history
from ranktape.analysis.history.history import History, OnSteps
from ranktape.analysis.kinds import detectors
from ranktape.analysis.links.detection import find_slow_link
from ranktape.analysis.memory import counters
from ranktape.analysis.memory.growth import Growth
from ranktape.analysis.memory.held import name_lines, with_holders
from ranktape.analysis.memory.holders import Holders
from ranktape.analysis.memory.out_of_memory import explain_stop
from ranktape.analysis.report import Bottleneck, Compute, JobRow, Report, TopNames
from ranktape.analysis.slowdown import find_slowdown
from ranktape.analysis.stacks import Stacks
from ranktape.analysis.stragglers.core_waits import CoreWaits
from ranktape.analysis.stragglers.detection import StragglerResult, find_stragglers
from ranktape.analysis.stragglers.peers import Peers
from ranktape.analysis.throughput import infer_throughput, request_totals
from ranktape.analysis.verdict import JobFacts, Recording, Verdict, find_obstacle, reach_verdict
from ranktape.diagnostics import Diagnostic
from ranktape.model.breakdown.job import JobBreakdown, compute_breakdown
from ranktape.model.breakdown.step_matrix import StepMatrix, align_steps
from ranktape.model.compute.rules import Rules, load_rules
from ranktape.model.operators.sample import Sample, take_sample
from ranktape.runformat.part import Part
from ranktape.store.run import Made, Run
from ranktape.util.errors import RanktapeError
from ranktape.util.span import Span


class Analysis:
    """Each result is computed when it is first asked for, and only once. The run must be open."""

    def __init__(
        self,
        run: Run,
        attempt: int | None = None,
        rules: Rules | None = None,
        span: Span | None = None,
        on_steps: OnSteps | None = None,
    ) -> None:
        """`attempt` defaults to the last, and `rules` to ranktape's own. `span` is of a history."""
        if span and not run.origin.monitored:
            raise RanktapeError("--span is for a run of `ranktape monitor`. Leave it out.")
        self.span, self._on_steps = span, on_steps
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
        assert self.core_waits
        return find_stragglers(
            self.run,
            self.breakdown,
            self.matrix,
            self.stacks,
            self.periods,
            self.run_ns,
            self.core_waits,
        )

    @cached_property
    def core_waits(self) -> CoreWaits | None:
        return CoreWaits(self.run, self.matrix) if self.matrix else None

    @cached_property
    def stacks(self) -> Stacks:
        return Stacks(self.run)

    @cached_property
    def holders(self) -> Holders:
        return Holders(self.run, self.attempt)

    @cached_property
    def periods(self) -> Periods | None:
        """The attempt's whole time on every track. None if the steps are unknown or guessed."""
        wall = self._wall_times.get(self.attempt)
        if self.matrix is None or self.matrix.is_guessed or wall is None:
            return None
        return Periods(self.run, self.breakdown, self.matrix, wall, self.stacks)

    @cached_property
    def run_ns(self) -> float:
        """What "of the run" means: all attempts' wall time, less what was not recorded."""
        known = [attempt.periods for attempt in self.attempts]
        if not any(known):
            return self.matrix.run_ns if self.matrix else 0
        walls = [self._wall_times[attempt.attempt] for attempt in self.attempts]
        return sum(map(known_time_ns, walls, known))

    @cached_property
    def delays(self) -> list[Delay]:
        """Where some ranks made the others wait, beyond what `stragglers` accounts for."""
        if self.periods is None or self._obstacle:
            return []
        return find_delays(self.periods, self.stragglers.faults, self.stragglers.excess_ns)

    @cached_property
    def slowdown(self) -> Finding | None:
        if self.periods is None or self.periods.matrix.varies:
            return None
        found = find_slowdown(self.periods, self.run_ns)
        is_explained = found and found.details["phase"] == "collective" and self.slow_link
        return None if is_explained else found

    @cached_property
    def slow_link(self) -> Finding | None:
        if self.matrix is None or self.peers is None or self._obstacle:
            return None
        faults = self.stragglers.faults
        return find_slow_link(self.run, self.breakdown, self.peers, self.matrix, faults)

    @cached_property
    def failures(self) -> list[Finding]:
        """Why the job stopped, if it did, with the memory that ran out first."""
        failures = find_failures(self.run, self.attempt)
        failures = explain_stop(self.run, self.attempt, failures, self.growths)
        return [with_holders(self.holders, failure) for failure in failures]

    @cached_property
    def growths(self) -> list[Growth]:
        """A history's are of the whole attempt, where the events are only its last."""
        is_last = self.attempt == max(self._wall_times, default=0)
        if self.history and self.is_mostly_history and is_last:
            found = self.history.growths()
        else:
            found = counters.find_growths(self.run, self.attempt)
        counters.explain(self.run, found)
        name_lines(self.holders, found)
        return found

    @cached_property
    def ledger(self) -> Ledger | None:
        """The wall time of all attempts. None if none has steps."""
        if self.is_mostly_history:
            return self.history_ledger
        if not any(attempt.periods for attempt in self.attempts):
            return None
        ledger = draw_up([attempt._account() for attempt in self.attempts])
        if self.history and not any(own.slowdown or own.slow_link for own in self.attempts):
            # The events' own search finds only a slowdown that lasts.
            passing = within(ledger.productive_ns, self.history.slowdowns())
            ledger.losses.extend(loss for loss in passing if loss.time_ns)
        return ledger

    @cached_property
    def history(self) -> History | None:
        """A monitored job's, over all attempts."""
        parts = [Part(path) for path in self.run.origin.monitored]
        history = History.of(parts, self.span, self._on_steps)
        if self.span and not history.totals.steps:
            raise RanktapeError(f"no step lies in --span {self.span.text}. Give a wider one.")
        return history if history.totals.steps else None

    @cached_property
    def history_ledger(self) -> Ledger:
        assert self.history
        end_ns = max((wall.end_ns for wall in self._wall_times.values()), default=0)
        return self.history.ledger(end_ns, any(end.kind == "hang" for end in self.failures))

    @cached_property
    def is_mostly_history(self) -> bool:
        """Whether the events are only the last of a longer job's, or a span is asked about."""
        if not self.history:
            return False
        walls = self._wall_times.values()
        return bool(self.span) or not self.matrix or not all(wall.has_start for wall in walls)

    @cached_property
    def peers(self) -> Peers | None:
        """The comparison of each rank with its peers that the verdict rests on."""
        if self.matrix is None or len(self.matrix.tracks) < 2:
            return None
        return self.stragglers.peers or Peers(self.matrix, self.breakdown.matches)

    @cached_property
    def findings(self) -> list[Finding]:
        """The faults and the notes of every registered detector."""
        found = [finding for detector in detectors() for finding in detector.find(self)]
        return said_once(found, self.is_mostly_history, bool(self.span))

    @cached_property
    def verdict(self) -> Verdict:
        if self.history and (self.span or not self.matrix) and not self.findings:
            return verdict_on_history(self.history, self.history_ledger)
        facts = JobFacts(
            self._recording,
            self.breakdown,
            self.matrix,
            self.stragglers.noise_ns,
            self.ledger,
            self._unmarked,
            self._hidden_wait,
        )
        return reach_verdict(self.findings, facts, lambda: self.bottleneck)

    @cached_property
    def bottleneck(self) -> Bottleneck | None:
        if self.span:
            return None
        recorded_ns = 1e9 * ((self.job and self.job["duration_s"]) or 0)
        found = find_bottleneck(self._context, self._compute, recorded_ns)
        # What looks like compute is then a wait.
        return None if found and found["kind"] == "compute" and self._hidden_wait else found

    @cached_property
    def sample(self) -> Sample | None:
        """Some steps of some ranks, with kernels linked to operators; None without GPU work."""
        return take_sample(self.run, self.breakdown, self.matrix, self.rules)

    @cached_property
    def advice(self) -> list[Advice]:
        found = [] if self.span else give_advice(self._context, self.stragglers.faults)
        if self.ledger:
            found += badput.advise(self.ledger, self.findings, self._unmarked)
        kinds = {finding.kind for finding in self.findings} | {advice.kind for advice in found}
        if kinds & {"slowdown", "slow_link", "pauses"}:  # each says better why some steps are long
            found = [advice for advice in found if advice.kind != "uneven_steps"]
        starved = {rank for own in self.findings if own.cause == "cpu" for rank in own.ranks}
        # More workers would only take more of those ranks' cores.
        found = [own for own in found if own.kind != "data_loader" or starved.isdisjoint(own.ranks)]
        if "slow_link" in kinds:
            found = [advice for advice in found if advice.kind != "exposed_communication"]
        return sorted(found, key=lambda advice: -(advice.saving_ms or 0))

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
    def _wall_times(self) -> dict[int, WallTime]:
        return read_wall_times(self.run)

    @cached_property
    def attempts(self) -> list["Analysis"]:
        """Every attempt's analysis, in order. They share this list."""
        attempts = [
            self if number == self.attempt else Analysis(self.run, number, self.rules)
            for number in self._wall_times
        ]
        for attempt in attempts:
            attempt.attempts = attempts
        return attempts

    def _account(self) -> Attempt:
        wall, periods = self._wall_times[self.attempt], self.periods
        if periods is None:
            return Attempt(wall, None, losses_without_steps(wall, self.failures))
        found = self.stragglers
        steady = losses_in_steps(
            periods, found.faults, found.lost_ns, self.delays, self.slowdown, self.slow_link
        )
        return Attempt.of(periods, steady, self.delays, self.failures)

    @cached_property
    def _context(self) -> AdviceContext:
        return build_context(self.run, self.breakdown, self.matrix, self.sample)

    @cached_property
    def _compute(self) -> Compute | None:
        if not self.sample:
            return None
        compute = compute_summary(self.run, self.sample, self.attempt)
        if compute and self._context.has_gpu and self._context.is_starting_up:
            return {**compute, "tflops": None, "mfu": None}  # they would be the start-up's
        return compute

    @cached_property
    def _unmarked(self) -> UnmarkedTime | None:
        return (
            find_unmarked_time(self.periods)
            if self.periods and not self.is_mostly_history
            else None
        )

    @cached_property
    def _hidden_wait(self) -> HiddenWait | None:
        if self.matrix is None or self._obstacle:
            return None
        return find_hidden_wait(self.run, self.rules, self.attempt, self.matrix)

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
            "bottleneck": self.bottleneck,
            "goodput": self.ledger.as_row() if self.ledger else None,
            "history": self.history.facts(self.history_ledger) if self.history else None,
            "findings": [finding.as_row() for finding in self.verdict.findings],
            "notes": [note.as_row() for note in self.verdict.notes],
            "advice": [advice.as_row() for advice in self.advice],
            "ranks": summaries.rank_rows(run, breakdown, matrix),
            "steps": summaries.step_facts(matrix) if matrix else None,
            "throughput": infer_throughput(run, attempt, matrix),
            "requests": request_totals(run, attempt),
            "replay": self.stragglers.replay,
            "collectives": summaries.collective_totals(run, breakdown, matrix),
            "compiles": compile_rows(run, attempt),
            "clock": summaries.clock_facts(breakdown),
            "gpu_time": list(summaries.gpu_totals(run, breakdown, matrix)),
            "compute": self._compute,
            **self._top_names,
            "gpus": totals.gpu_work(run, attempt),
            "gpu_metrics": totals.gpu_metrics(run, attempt),
            "memory_holders": self.holders.rows,
            "diagnostics": totals.diagnostics(run, [*self._diagnostics()]),
        }

    def _diagnostics(self) -> Iterator[Diagnostic]:
        yield from unmatched_rules(self.run, self.rules, self.attempt)
        for problem in self.history.problems if self.history else ():
            yield Diagnostic("history_incomplete", problem)


def _first(compute: Compute | None, top: int) -> Compute | None:
    return {**compute, "operators": compute["operators"][:top]} if compute else None


def _with_spill_limit(run: Run, work: Callable[[], Made]) -> Made:
    """The run's own limit comes back afterwards, for whatever its owner asks next."""
    [(limit,)] = run.sql("select current_setting('memory_limit')")
    try:
        return run.with_spill_limit(work)
    finally:
        run.sql(f"set memory_limit = '{limit}'")
