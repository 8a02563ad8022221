"""Fits the clocks of an opened job, and says how each process's times are to be moved."""

from typing import Any

import numpy as np

from ranktape.arrays.grouping import QueryFn
from ranktape.model.collectives.calls import read_calls
from ranktape.model.collectives.clocks import fit_clocks
from ranktape.model.collectives.matching import match
from ranktape.store.capabilities import Capability

_Row = dict[str, Any]


def _host_clock(process: _Row) -> str | None:
    return process["host"] if Capability.HOST_CLOCK in process["capabilities"] else None


def clock_of(process: _Row) -> str:
    """Two containers of one name may be on different machines, so each part has its own."""
    return f"{process['part']} {_host_clock(process) or ''}"


def aligned(processes: list[_Row], ask: QueryFn) -> list[_Row]:
    """The rows of `processes`, on the clock of the lowest rank."""
    by_rank = sorted(processes, key=lambda row: (row["rank"] is None, row["rank"], row["attempt"]))
    # A capture has its own error, whichever host it names.
    machine_of = {clock_of(row): _host_clock(row) or row["part"] for row in by_rank}
    numbers = {clock: number for number, clock in enumerate(machine_of)}
    machines = np.unique(list(machine_of.values()), return_inverse=True)[1]
    ids, clocks = np.array(
        sorted((process["process_id"], numbers[clock_of(process)]) for process in processes)
    ).T

    calls = read_calls(ask)
    fits = fit_clocks(calls, match(calls), clocks[ids.searchsorted(calls.process_id)], machines)
    anchors = {row["attempt"]: numbers[clock_of(row)] for row in reversed(by_rank)}
    moved = []
    for row in processes:
        if fit := fits.get(numbers[clock_of(row)]):
            times = np.array([row["start_ns"], row["end_ns"] or row["start_ns"]])
            at_start, at_end = fit.line.at(times).tolist()
            is_linked = fit.anchor <= anchors[row["attempt"]]
            row = row | {
                "start_ns": row["start_ns"] + at_start,
                "end_ns": row["end_ns"] and row["end_ns"] + at_end,
                "clock_offset_ns": row["clock_offset_ns"] + at_start,
                "clock_drift_ppm": 1e6 * fit.line.drift,
                "clock_error_ns": fit.error_ns if is_linked else None,
            }
        moved.append(row)
    return moved
