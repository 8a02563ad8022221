"""What the summaries cannot tell, from the last minute's events. Each runs in a child process."""

import contextlib
import os
import sys
from collections.abc import Iterator

import numpy as np

from ranktape.analysis.cores.shortage import find_shortage, has_too_many_threads, read_surveys
from ranktape.analysis.failures import find_failures
from ranktape.analysis.findings import Finding
from ranktape.analysis.history.episode import Episode
from ranktape.analysis.memory import counters
from ranktape.analysis.memory.growth import Growth
from ranktape.analysis.memory.out_of_memory import explain_stop
from ranktape.analysis.stacks import Stacks, Usual
from ranktape.arrays.intervals import Intervals
from ranktape.importers.inputs import InputSet
from ranktape.model.opening import with_model
from ranktape.runformat.part import Part
from ranktape.store.history import StepLog
from ranktape.store.run import Run
from ranktape.util.progress import Progress

_LONGEST_NS = 30 * 10**9  # of an episode, and of the time before it; the tapes hold a minute
_SURVEY_PERIOD_NS = 10 * 10**9


def find_line(episode: Episode, own: StepLog, peer: StepLog | None) -> str | None:
    """Where the rank spends more time than that peer does, or else than it did before."""
    parts = {log.part.path: Part(log.part.path) for log in (own, peer) if log}
    loaded = InputSet(list(parts.values()), Progress())
    start_ns = max(episode.start_ns, episode.end_ns - _LONGEST_NS)
    length_ns = episode.end_ns - start_ns
    spans = _between(start_ns, episode.end_ns)
    if peer:
        usual = Usual(peer.process_id, None, spans)
    else:
        before_ns = min(_LONGEST_NS, episode.start_ns - own.first_ns)
        step_ns = episode.length_ns / episode.steps
        scale = length_ns / step_ns / max(before_ns / (step_ns - episode.cost_ns), 1)
        before = _between(episode.start_ns - before_ns, episode.start_ns)
        usual = Usual(own.process_id, None, before, scale)
    lost_ns = episode.lost_ns * length_ns / max(episode.end_ns - episode.start_ns, 1)
    with loaded.open(loaded.job_of(own.part.path)) as run:
        return Stacks(run).where(own.process_id, None, spans, lost_ns, usual)


def explain_shortage(episode: Episode, logs: dict[int, StepLog]) -> str | None:
    """What takes the rank's cores and what to change, if the surveys of its node show that."""
    rank = episode.ranks[0]
    own = logs[rank].part
    near = {
        log.rank: log.part.path
        for log in logs.values()
        if log.part.facts and own.facts and log.part.facts.host == own.facts.host
    }
    loaded = InputSet([Part(path) for path in {own.path, *near.values()}], Progress())
    # The newest survey may be later than the last step that was read.
    end_ns = episode.end_ns if episode.is_over else episode.end_ns + _LONGEST_NS
    with loaded.open(loaded.job_of(own.path)) as run:
        surveys = read_surveys(run, episode.start_ns, end_ns)
        if rank not in surveys:  # it was waiting already, and its next survey is not yet due
            surveys = read_surveys(run, episode.start_ns - _SURVEY_PERIOD_NS, end_ns)
    peers = [peer for peer in near if peer not in episode.ranks]
    shortage = find_shortage(surveys, rank)
    if shortage.way and (episode.cause == "cpu" or has_too_many_threads(surveys, rank, peers)):
        return f"{shortage.fact} {shortage.advice}"
    return None


def _between(start_ns: int, end_ns: int) -> Intervals:
    return Intervals(np.array([start_ns]), np.array([end_ns]))


@contextlib.contextmanager
def _opened(log: StepLog) -> Iterator[Run]:
    """The events of that process's part alone."""
    loaded = InputSet([Part(log.part.path)], Progress())
    with with_model(loaded.open(loaded.job_of(log.part.path))) as run:
        yield run


def explain_growth(growth: Growth, log: StepLog) -> Growth:
    with _opened(log) as run:
        counters.explain(run, [growth])
    return growth


def find_refusal(log: StepLog) -> Finding | None:
    """The GPU's error that the job has caught, unless a tuner's trials raised it."""
    with _opened(log) as run:
        attempt = max(row["attempt"] for row in run.origin.processes)
        return next((own for own in explain_stop(run, attempt, [], []) if own.is_fault), None)


def find_stop(parts: list[Part], process_id: int | None) -> tuple[Finding, list[str]] | None:
    """Why that process's attempt, or else the last, has stopped, with the culprits' hosts.

    None if it may still be at work.
    """
    if sys.platform == "linux":  # elsewhere `watch` looks with no child
        os.nice(10)  # the job may go on
    loaded = InputSet([Part(part.path) for part in parts], Progress())
    if not (job := loaded.job_of(parts[0].path)):
        return None
    with with_model(loaded.open(job)) as run:
        rows = run.origin.processes
        attempts = [row["attempt"] for row in rows if row["process_id"] == process_id]
        attempt = max(attempts or [row["attempt"] for row in rows], default=0)
        growths = counters.find_growths(run, attempt)
        findings = explain_stop(run, attempt, find_failures(run, attempt), growths)
    stops = (own for own in findings if own.is_fault or own.kind in ("failed", "killed"))
    stops = (own for own in stops if own.details.get("is_fatal", True))
    if not (stop := next(stops, None)):
        return None
    own_rows = (row for row in rows if row["attempt"] == attempt and row["rank"] in stop.ranks)
    return stop, sorted({row["host"] for row in own_rows} - {None})
