"""What needs all ranks' collectives: the matches, the clocks' fit, and wait against transfer."""

import weakref
from dataclasses import dataclass, fields, replace

import numpy as np

from ranktape.arrays.grouping import IntArray, numbered, runs_of
from ranktape.model.collectives.calls import Calls, read_calls
from ranktape.model.collectives.clocks import fit_clocks
from ranktape.model.collectives.matching import UNMATCHED, match
from ranktape.model.collectives.waits import MatchedCollectives, split_waits
from ranktape.model.job_clock import JobClock, clock_of, host_clock_of
from ranktape.store.layout import Rows
from ranktape.store.run import Run
from ranktape.store.summaries import Summaries

_in_use: "weakref.WeakValueDictionary[Summaries, Matches]" = weakref.WeakValueDictionary()
_loaded: weakref.WeakKeyDictionary[Run, dict[int | None, MatchedCollectives]] = (
    weakref.WeakKeyDictionary()
)


@dataclass(frozen=True)
class Matches:
    calls: Calls  # of all attempts, on their processes' own clocks
    collective: IntArray  # shape (calls,): shared by the calls that match, or UNMATCHED


def job_matches(run: Run) -> Matches:
    def compute() -> Matches:
        with run.on_own_clocks() as own:
            calls = read_calls(lambda query: own.sql(query).to_arrow())
        return Matches(calls, match(_on_job_clock(calls, run.origin.processes)))

    # Whoever asks while another holds them shares the arrays, which take 80 bytes for each call.
    if (matches := _in_use.get(run.summaries)) is None:
        matches = _in_use[run.summaries] = run.summaries.get("matches", compute)
    return matches


def matched_collectives(run: Run, attempt: int | None) -> MatchedCollectives:
    """The calls of one attempt, or of all, on the job's clock, split into wait and transfer."""
    if not any(row["attempt"] for row in run.origin.processes):
        attempt = None
    loaded = _loaded.setdefault(run, {})
    if attempt not in loaded:
        loaded[attempt] = _matched_collectives(run, attempt)
    return loaded[attempt]


def _matched_collectives(run: Run, attempt: int | None) -> MatchedCollectives:
    processes = [row for row in run.origin.processes if attempt in (row["attempt"], None)]
    matches = job_matches(run)
    calls, collective = matches.calls, matches.collective
    is_own = np.isin(calls.process_id, [row["process_id"] for row in processes])
    if not is_own.all():
        calls, collective = calls[is_own], collective[is_own]
        collective[collective != UNMATCHED] = numbered(collective[collective != UNMATCHED])
    calls = _on_job_clock(calls, processes)

    def compute() -> list[np.ndarray]:
        error_ns = max((row.get("clock_error_ns") or 0 for row in processes), default=0)
        waits = split_waits(calls, collective, error_ns)
        return [getattr(waits, field.name) for field in fields(waits)[2:]]

    return MatchedCollectives(calls, collective, *run.stored("waits", attempt, compute))


def _on_job_clock(calls: Calls, processes: Rows) -> Calls:
    clocks = {row["process_id"]: JobClock.of(row) for row in processes}
    if not any(clock.offset_ns or clock.drift_ppm for clock in clocks.values()):
        return calls
    moved = {name: getattr(calls, name).copy() for name in ("start_ns", "enqueued_ns", "end_ns")}
    for own in runs_of(calls.process_id):
        for times in moved.values():
            times[own] = clocks[int(calls.process_id[own.start])].times(times[own])
    return replace(calls, **moved)


def fitted_clocks(run: Run) -> dict[int, dict[str, int | float | None]]:
    """By process id, the columns of `processes` that put it on the clock of the lowest rank."""
    processes, matches = run.origin.processes, job_matches(run)
    by_rank = sorted(processes, key=lambda row: (row["rank"] is None, row["rank"], row["attempt"]))
    machine_of = {clock_of(row): host_clock_of(row) or row["part"] for row in by_rank}
    numbers = {clock: number for number, clock in enumerate(machine_of)}
    machines = np.unique(list(machine_of.values()), return_inverse=True)[1]
    ids, clocks = np.array(
        sorted((row["process_id"], numbers[clock_of(row)]) for row in processes)
    ).T

    calls = _on_job_clock(matches.calls, processes)
    fits = fit_clocks(
        calls, matches.collective, clocks[ids.searchsorted(calls.process_id)], machines
    )
    anchors = {row["attempt"]: numbers[clock_of(row)] for row in reversed(by_rank)}
    fitted = {}
    for row in processes:
        if fit := fits.get(numbers[clock_of(row)]):
            times = np.array([row["start_ns"], row["end_ns"] or row["start_ns"]])
            at_start, at_end = fit.line.at(times).tolist()
            is_linked = fit.anchor <= anchors[row["attempt"]]
            fitted[row["process_id"]] = {
                "start_ns": row["start_ns"] + at_start,
                "end_ns": row["end_ns"] and row["end_ns"] + at_end,
                "clock_offset_ns": row["clock_offset_ns"] + at_start,
                "clock_drift_ppm": 1e6 * fit.line.drift,
                "clock_error_ns": fit.error_ns if is_linked else None,
            }
    return fitted
