"""The report's tables of steps, collectives, GPU time and clocks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ranktape.arrays.grouping import IntArray, groups_of, numbered
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import WORK, Durations, TimeCategory
from ranktape.model.collectives.align import clock_of
from ranktape.model.collectives.calls import NAMES
from ranktape.model.collectives.waits import MatchedCollectives

Row = dict[str, Any]


def phase_columns(times: Durations) -> dict[str, Any]:
    """The last axis of `times` has the labels. `wait` and `transfer` are in `collective`."""
    phases = {
        name: times[..., TimeCategory.BUSY + index] + times[..., TimeCategory.STARVED + index]
        for index, name in enumerate(WORK)
    }
    phases["other"] = (
        phases["other"]
        + times[..., TimeCategory.HELD]
        + times[..., TimeCategory.PAUSE :].sum(axis=-1)
    )
    phases["collective"] = times[..., TimeCategory.WAITING : TimeCategory.PAUSE].sum(axis=-1)
    return {
        **phases,
        "wait": times[..., TimeCategory.WAITING],
        "transfer": times[..., TimeCategory.TRANSFER],
    }


def step_means(breakdown: JobBreakdown, matrix: StepMatrix) -> dict[int, Row]:
    """For each process. Of its several GPUs, the busiest stands for it."""
    means = matrix.times.mean(axis=1, dtype=np.float64) / 1e6
    rows = {}
    for index in np.argsort(means[:, : TimeCategory.STARVED].sum(axis=1)):
        track, phases = matrix.tracks[index], phase_columns(means[index])
        rows[track.process_id] = {
            "timed_on": "host" if track.device is None else "gpu",
            "timed_steps": len(matrix.numbers),
            "step_ms": float(means[index].sum()),
            "entered_last": int(breakdown.matches.is_last[track.calls].sum()),
            **{f"{name}_ms": float(time) for name, time in phases.items()},
        }
    return rows


def step_facts(matrix: StepMatrix) -> Row:
    marked = matrix.tracks[0].marked
    return {
        "source": marked.source,
        "mark": marked.mark,
        "timed": len(matrix.numbers),
        "first": int(matrix.numbers[0]),
        "last": int(matrix.numbers[-1]),
        "warm_up": matrix.warm_up,
        "warm_up_ms": float(matrix.warm_up_ns / 1e6),
        "mean_ms": float(matrix.step_ns.mean() / 1e6),
        "median_ms": float(np.median(matrix.step_ns) / 1e6),
    }


def collective_totals(breakdown: JobBreakdown, matrix: StepMatrix | None) -> list[Row]:
    """For each kind of collective and size of group, after the warm-up."""
    matches, calls = breakdown.matches, breakdown.matches.calls
    rows = np.arange(len(calls))
    if matrix and len(
        timed := np.concatenate([matrix.calls_of(it, matches) for it in range(len(matrix.tracks))])
    ):
        rows = timed
    wait_ns, transfer_ns, bus_bytes = matches.wait_ns, matches.transfer_ns, matches.bus_bytes
    totals = []
    for own in groups_of(numbered(calls.name[rows], calls.size[rows])):
        own = rows[own]
        matched, sized = own[matches.collective[own] >= 0], own[~np.isnan(bus_bytes[own])]
        known = own[calls.bytes[own] >= 0]
        totals.append(
            {
                "name": NAMES[calls.name[own[0]]],
                "group_size": _group_size(matches, own, matched),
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


def _group_size(matches: MatchedCollectives, own: IntArray, matched: IntArray) -> int | None:
    return int(matches.calls.size[own[0]] or matches.members[matched].max(initial=0)) or None


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def gpu_totals(breakdown: JobBreakdown, matrix: StepMatrix | None) -> Iterator[Row]:
    places = (
        {
            (track.process_id, track.device): own
            for track, own in zip(matrix.tracks, matrix.places, strict=True)
        }
        if matrix
        else {}
    )
    for gpu in breakdown.gpus:
        process = breakdown.processes[gpu.process_id]
        own = places.get((gpu.process_id, gpu.device))
        yield {
            "rank": process["rank"],
            "pid": process["pid"],
            "device": gpu.device,
            "whole": _gpu_means(gpu.whole, np.zeros(1, np.int64)),
            "step": None if own is None else _gpu_means(gpu.steps, own),
        }


def _gpu_means(columns: Row, places: IntArray) -> Row:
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


def clock_facts(breakdown: JobBreakdown) -> Row:
    parts: dict[str, list[Row]] = {}
    for row in breakdown.processes.values():
        parts.setdefault(clock_of(row), []).append(row)
    error_ns = breakdown.clock_error_ns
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
