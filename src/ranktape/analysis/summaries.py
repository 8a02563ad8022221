"""The report's tables of steps, collectives, GPU time and clocks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ranktape.analysis.timing.exchanges import Exchanges
from ranktape.analysis.timing.grid import Grid
from ranktape.analysis.timing.lanes import WORK, Label, Times
from ranktape.analysis.timing.survey import Survey
from ranktape.ingest.alignment.align import clock_of
from ranktape.ingest.alignment.calls import NAMES
from ranktape.ingest.arrays import Numbers, groups_of, numbered

Row = dict[str, Any]


def phase_columns(times: Times) -> dict[str, Any]:
    """The last axis of `times` has the labels. `wait` and `transfer` are in `collective`."""
    phases = {
        name: times[..., Label.BUSY + index] + times[..., Label.STARVED + index]
        for index, name in enumerate(WORK)
    }
    phases["other"] = (
        phases["other"] + times[..., Label.HELD] + times[..., Label.PAUSE :].sum(axis=-1)
    )
    phases["collective"] = times[..., Label.WAITING : Label.PAUSE].sum(axis=-1)
    return {**phases, "wait": times[..., Label.WAITING], "transfer": times[..., Label.TRANSFER]}


def step_means(survey: Survey, grid: Grid) -> dict[int, Row]:
    """For each process. Of its several GPUs, the busiest stands for it."""
    means = grid.times.mean(axis=1, dtype=np.float64) / 1e6
    rows = {}
    for index in np.argsort(means[:, : Label.STARVED].sum(axis=1)):
        lane, phases = grid.lanes[index], phase_columns(means[index])
        rows[lane.process_id] = {
            "timed_on": "host" if lane.device is None else "gpu",
            "timed_steps": len(grid.numbers),
            "step_ms": float(means[index].sum()),
            "entered_last": int(survey.exchanges.is_last[lane.calls].sum()),
            **{f"{name}_ms": float(time) for name, time in phases.items()},
        }
    return rows


def step_facts(grid: Grid) -> Row:
    marked = grid.lanes[0].marked
    return {
        "source": marked.source,
        "mark": marked.mark,
        "timed": len(grid.numbers),
        "first": int(grid.numbers[0]),
        "last": int(grid.numbers[-1]),
        "warm_up": grid.warm_up,
        "warm_up_ms": float(grid.warm_up_ns / 1e6),
        "mean_ms": float(grid.step_ns.mean() / 1e6),
        "median_ms": float(np.median(grid.step_ns) / 1e6),
    }


def collective_totals(survey: Survey, grid: Grid | None) -> list[Row]:
    """For each kind of collective and size of group, after the warm-up."""
    exchanges, calls = survey.exchanges, survey.exchanges.calls
    rows = np.arange(len(calls))
    if grid and len(
        timed := np.concatenate([grid.calls_of(it, exchanges) for it in range(len(grid.lanes))])
    ):
        rows = timed
    wait_ns, transfer_ns, bus_bytes = exchanges.wait_ns, exchanges.transfer_ns, exchanges.bus_bytes
    totals = []
    for own in groups_of(numbered(calls.name[rows], calls.size[rows])):
        own = rows[own]
        matched, sized = own[exchanges.collective[own] >= 0], own[~np.isnan(bus_bytes[own])]
        known = own[calls.bytes[own] >= 0]
        totals.append(
            {
                "name": NAMES[calls.name[own[0]]],
                "group_size": _group_size(exchanges, own, matched),
                "calls": len(own),
                "unmatched": len(own) - len(matched),
                "mean_bytes": _mean(calls.bytes[known]),
                "mean_ms": _mean((calls.end_ns[own] - calls.start_ns[own]) / 1e6),
                "wait_ms": _mean(wait_ns[matched] / 1e6),
                "transfer_ms": _mean(transfer_ns[matched] / 1e6),
                "bus_gb_per_s": float(bus_bytes[sized].sum() / max(transfer_ns[sized].sum(), 1))
                or None,
            }
        )
    return sorted(totals, key=lambda row: -row["calls"] * row["mean_ms"])


def _group_size(exchanges: Exchanges, own: Numbers, matched: Numbers) -> int | None:
    return int(exchanges.calls.size[own[0]] or exchanges.members[matched].max(initial=0)) or None


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def gpu_totals(survey: Survey, grid: Grid | None) -> Iterator[Row]:
    places = (
        {(it.process_id, it.device): own for it, own in zip(grid.lanes, grid.places, strict=True)}
        if grid
        else {}
    )
    for gpu in survey.gpus:
        process = survey.processes[gpu.process_id]
        own = places.get((gpu.process_id, gpu.device))
        yield {
            "rank": process["rank"],
            "pid": process["pid"],
            "device": gpu.device,
            "whole": _gpu_means(gpu.whole, np.zeros(1, np.int64)),
            "step": None if own is None else _gpu_means(gpu.steps, own),
        }


def _gpu_means(columns: Row, places: Numbers) -> Row:
    times = {"span_ns": columns["end_ns"] - columns["start_ns"]}
    times |= {
        name: it
        for name, it in columns.items()
        if name.endswith("_ns") and name not in ("start_ns", "end_ns")
    }
    peak = float(np.fmax.reduce(columns["peak_memory_bytes"][places]))
    return {
        **{
            name.replace("_ns", "_ms"): float(it[places].mean() / 1e6) for name, it in times.items()
        },
        "launches": float(columns["launches"][places].mean()),
        "peak_memory_bytes": None if math.isnan(peak) else int(peak),
    }


def clock_facts(survey: Survey) -> Row:
    parts: dict[str, list[Row]] = {}
    for row in survey.processes.values():
        parts.setdefault(clock_of(row), []).append(row)
    error_ns = survey.clock_error_ns
    return {
        "error_ms": None if error_ns is None else error_ns / 1e6,
        "clocks": [
            {
                "host": rows[0]["host"],
                "ranks": sorted({row["rank"] for row in rows} - {None}),
                "offset_ms": rows[0]["clock_offset_ns"] / 1e6,
                "drift_ppm": rows[0]["clock_drift_ppm"],
                "error_ms": rows[0]["clock_error_ns"] and rows[0]["clock_error_ns"] / 1e6,
            }
            for rows in parts.values()
        ],
    }
