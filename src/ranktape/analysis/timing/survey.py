"""Reads one attempt of a job into lanes. Workers read the events, and only their sums meet here."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ranktape.analysis.timing import cores
from ranktape.analysis.timing.detail import detailed_steps
from ranktape.analysis.timing.exchanges import Exchanges, find_exchanges
from ranktape.analysis.timing.fetching import Fetching
from ranktape.analysis.timing.gpu_memory import fill_memory_peaks
from ranktape.analysis.timing.gpu_time import GpuTime
from ranktape.analysis.timing.lanes import NO_CALLS, Lane, Steps
from ranktape.analysis.timing.plots import Plot, Plotted, survey_plot
from ranktape.ingest.alignment.align import clock_of
from ranktape.ingest.alignment.calls import read_calls
from ranktape.ingest.arrays import as_arrays, runs_of
from ranktape.ingest.training.inferred import MACROS
from ranktape.ingest.training.intervals import Intervals
from ranktape.ingest.training.phases import by_process, phase_query
from ranktape.queries import load_query
from ranktape.store.narrowing import needs_only_landmarks
from ranktape.store.run import Run
from ranktape.store.shares import Sharing

Row = dict[str, Any]

_LOAD_IN_A_SECOND = 400_000


@dataclass
class Survey:
    attempt: int
    processes: dict[int, Row]  # those that stand for ranks, in order of rank
    exchanges: Exchanges
    lanes: list[Lane] = field(default_factory=list)
    gpus: list[GpuTime] = field(default_factory=list)
    fetching: dict[int, Fetching] = field(default_factory=dict)  # by process
    totals: list[Row] = field(default_factory=list)  # by name; the report leaves them for its page

    @property
    def clock_error_ns(self) -> int | None:
        """None if some ranks' clocks could not be compared."""
        if len({clock_of(row) for row in self.processes.values()}) < 2:
            return 0
        errors = [row["clock_error_ns"] for row in self.processes.values()]
        return None if None in errors else max(errors)


def take_survey(run: Run, attempt: int) -> Survey:
    def ask(query: str) -> pa.Table:
        return run.sql(query).to_arrow()

    run.sql(MACROS)
    rows = cores.sized_processes(
        run, f"attempt = {int(attempt)} and (role = 'main' or kernels > 0)"
    )
    processes = {row["process_id"]: row for row in rows}
    error_ns = max((row["clock_error_ns"] or 0 for row in rows), default=0)
    survey = Survey(attempt, processes, find_exchanges(read_calls(ask, attempt), error_ns))
    owners = survey.exchanges.calls.process_id
    calls = {int(owners[run.start]): run for run in runs_of(owners)}
    for found in _survey_plots(run, survey, _read_steps(run, attempt), calls):
        survey.gpus += found.gpus
        survey.fetching |= found.fetching
        survey.lanes += [
            replace(it, calls=NO_CALLS if it.calls == NO_CALLS else calls[it.process_id])
            for it in found.lanes
        ]
    fill_memory_peaks(run, survey.gpus)
    order = {process_id: place for place, process_id in enumerate(processes)}
    survey.lanes.sort(key=lambda lane: order[lane.process_id])
    return survey


def _survey_plots(
    run: Run, survey: Survey, steps: dict[int, Steps], calls: dict[int, slice]
) -> Iterator[Plotted]:
    rows = [it for it in survey.processes.values() if it["kernels"] or it["process_id"] in steps]
    if not rows:
        return iter(())
    is_outlined = _has_only_phases(run, survey, rows)
    if is_outlined:
        counted = run.sql("select process_id, count(*) from landmarks() group by all")
        sizes: dict[int, int] = dict(counted)
        rows = [it | {"ranges": sizes.get(it["process_id"], 0)} for it in rows]
    batches, sharing = list(cores.batches_of(rows)), Sharing(run, only_landmarks=is_outlined)
    detailed = detailed_steps(
        [len(it.numbers) for it in steps.values()], len(survey.exchanges.calls)
    )

    def plot_of(batch: list[Row]) -> Plot:
        owners = [it["process_id"] for it in batch]
        return Plot(
            sharing.share(owners),
            batch,
            {it: steps[it] for it in owners if it in steps},
            {it: survey.exchanges[calls.get(it, NO_CALLS)] for it in owners},
            detailed,
        )

    def here(plot: Plot) -> Plotted:
        return survey_plot(plot, run.workers.resources.threads)

    seconds = sum(map(cores.load_of, rows)) / _LOAD_IN_A_SECOND
    are_brief = max(map(cores.load_of, rows)) <= cores.LOAD_AT_ONCE
    plots = map(plot_of, batches)
    return run.workers.map(survey_plot, plots, len(batches), seconds, here, are_brief)


def _has_only_phases(run: Run, survey: Survey, rows: list[Row]) -> bool:
    """With no GPU and no collective, a lane is made of its phases, which may all be landmarks."""
    if len(survey.exchanges.calls) or any(it["kernels"] for it in rows):
        return False
    return needs_only_landmarks(lambda it: run.sql(it).to_arrow(), phase_query("true"))


def _read_steps(run: Run, attempt: int) -> dict[int, Steps]:
    rows = run.sql(load_query("analysis.timing", "steps", attempt=int(attempt))).to_arrow()
    return {
        process_id: Steps(
            own["step"],
            Intervals(own["start_ns"], own["end_ns"]),
            int(own["tid"][0]) if own["tid"][0] >= 0 else None,
            np.diff(own["opened_ns"], prepend=-1) != 0,
            str(own["source"][0]),
            str(own["name"][0]),
        )
        for process_id, own in by_process(as_arrays(rows)).items()
    }
