"""The report's tables of steps, collectives, GPU time and clocks."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from ranktape.analysis.report import (
    ClockFacts,
    CollectiveRow,
    GpuTimeRow,
    GpuTimes,
    RankRow,
    StepFacts,
)
from ranktape.arrays.grouping import IntArray, groups_of, numbered
from ranktape.model.breakdown.gpu_time import GpuTime
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import WORK, Durations, RankTrack, TimeCategory
from ranktape.model.collectives.calls import NAMES
from ranktape.model.collectives.groups import labels_of_channels
from ranktape.model.collectives.waits import MatchedCollectives
from ranktape.model.job_clock import clock_of
from ranktape.model.steps.warm_up import count_warm_up
from ranktape.store.run import Run
from ranktape.store.schema import PHASES
from ranktape.util.queries import Row, load_query

_ONLY_IF_COMPARED = ("timed_on", "wait_ms", "transfer_ms", "entered_last")
_NO_STEPS: Row = {
    **dict.fromkeys((*_ONLY_IF_COMPARED, "step_ms", "between_ms")),
    **dict.fromkeys(f"{phase}_ms" for phase in PHASES),
    "is_on_gpu": False,
    "timed_steps": 0,
}


def phase_columns(times: Durations | IntArray) -> dict[str, Any]:
    """Times by phase, from `times` of shape (..., categories).

    `wait` and `transfer` are parts of `collective`.
    """
    phases = {
        name: times[..., TimeCategory.BUSY + index]
        + times[..., TimeCategory.IDLE_HOST_BOUND + index]
        for index, name in enumerate(WORK)
    }
    phases["other"] = (
        phases["other"]
        + times[..., TimeCategory.IDLE_UNEXPLAINED]
        + times[..., TimeCategory.PAUSE :].sum(axis=-1)
    )
    phases["collective"] = times[..., TimeCategory.WAITING : TimeCategory.PAUSE].sum(axis=-1)
    return {
        **phases,
        "wait": times[..., TimeCategory.WAITING],
        "transfer": times[..., TimeCategory.TRANSFER],
    }


def unseen_columns(track: RankTrack) -> list[str]:
    """Those of `phase_columns` that are not known where a step is one call."""
    if track.device is not None or track.marked.capabilities.has_phases:
        return []
    totals = phase_columns(track.timing.times.sum(axis=0))
    seen = ["other", *(("collective", "wait") if track.keeps_in_step else ())]
    return [name for name, total in totals.items() if not total and name not in seen]


def _compared(
    matrix: StepMatrix | None,
) -> dict[tuple[int, int | None], tuple[RankTrack, IntArray]]:
    """Each track with its timed steps, by process and device. A role's steps may be joined."""
    pairs = zip(matrix.tracks, matrix.places, strict=True) if matrix else ()
    return {(track.process_id, track.device): (track, own) for track, own in pairs}


def rank_rows(run: Run, breakdown: JobBreakdown, matrix: StepMatrix | None) -> list[RankRow]:
    compared = _compared(matrix)
    means = {
        owner: _mean_step(breakdown.matches, *compared.get((owner, track.device), (track, None)))
        for owner, track in breakdown.pace_setters.items()
    }
    rows = run.stored_sql(load_query("analysis", "ranks"), {"attempt": breakdown.attempt})
    for owner, mean in means.items():
        mean |= {f"{phase}_ms": None for phase in breakdown.unknown_phases[owner] & {*PHASES}}
    return [_rank(row, means) for row in rows]


def _rank(row: Row, means: dict[int, Row]) -> RankRow:
    row = _NO_STEPS | row | means.get(row["process_id"], {})
    del row["process_id"]
    if row.pop("has_only_calls") and not row["is_on_gpu"]:
        row |= dict.fromkeys(("collective_ms", "wait_ms", "transfer_ms"))
    phases = {phase: row.pop(f"{phase}_ms") for phase in PHASES}
    del row["is_on_gpu"]
    return cast(RankRow, {**row, "phases_ms": phases})


def _mean_step(matches: MatchedCollectives, track: RankTrack, compared: IntArray | None) -> Row:
    """Over the `compared` steps. A rank that is not compared has its own after the warm-up."""
    steps, places = track.marked, compared
    if places is None:
        lengths_ns = track.timing.times[:, : TimeCategory.WAITING].sum(axis=1, dtype=np.float64)
        warm_up = count_warm_up(steps.numbers, lengths_ns, steps.capabilities)
        places = np.arange(warm_up, len(steps.numbers))
    means = track.timing.times[places].mean(axis=0, dtype=np.float64) / 1e6
    gaps_ns = (steps.spans.starts - np.roll(steps.spans.ends, 1)) * ~steps.follows_break
    row: Row = {
        "is_on_gpu": track.device is not None,
        "timed_on": "host" if track.device is None else "gpu",
        "timed_steps": len(places),
        "step_ms": float(means.sum()),
        "between_ms": float(gaps_ns[places].mean() / 1e6),
        "entered_last": int(matches.is_last[track.calls].sum()),
        **{f"{name}_ms": float(time) for name, time in phase_columns(means).items()},
    }
    if unseen := unseen_columns(track):
        row |= dict.fromkeys(("entered_last", *(f"{name}_ms" for name in unseen)))
    return row if compared is not None else row | dict.fromkeys(_ONLY_IF_COMPARED)


def step_facts(matrix: StepMatrix) -> StepFacts:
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


def collective_totals(
    run: Run, breakdown: JobBreakdown, matrix: StepMatrix | None
) -> list[CollectiveRow]:
    """A row for each kind of collective, and each kind and size of group, after the warm-up."""
    matches, calls = breakdown.matches, breakdown.matches.calls
    rows = np.arange(len(calls))
    period, periods = "recording", len(np.unique(calls.process_id))
    if matrix and len(
        timed := np.concatenate(
            [matrix.calls_of(track, matches) for track in range(len(matrix.tracks))]
        )
    ):
        rows, period, periods = timed, "step", matrix.places.size
    wait_ns, transfer_ns, bus_bytes = matches.wait_ns, matches.transfer_ns, matches.bus_bytes
    totals: list[CollectiveRow] = []
    labels = labels_of_channels(run)
    [(is_partial,)] = run.sql("select exists (from ranks where state = 'missing')")
    channels, of_row = np.unique(calls.channel[rows], return_inverse=True)
    names = [labels.get(channel, "") for channel in channels.tolist()]
    groups = np.unique(names, return_inverse=True)[1][of_row]
    for own in groups_of(numbered(calls.name[rows], calls.size[rows], groups)):
        own = rows[own]
        matched, sized = own[matches.collective[own] >= 0], own[~np.isnan(bus_bytes[own])]
        known, size = own[calls.bytes[own] >= 0], _group_size(matches, own, matched)
        # Beside a missing rank, the last to enter is not known.
        is_whole = not is_partial or size == matches.members[matched].max(initial=0)
        split = matched if is_whole else matched[:0]
        length_ns, scale = calls.end_ns[own] - calls.start_ns[own], 1e6 * periods
        totals.append(
            {
                "name": NAMES[calls.name[own[0]]],
                "group": labels.get(int(calls.channel[own[0]])),
                "group_size": size,
                "calls": len(own),
                "unmatched": len(own) - len(matched),
                "mean_bytes": _mean(calls.bytes[known]),
                "mean_ms": float((length_ns / 1e6).mean()),
                "wait_ms": _mean(wait_ns[split] / 1e6),
                "transfer_ms": _mean(transfer_ns[split] / 1e6),
                "bus_gb_per_s": float(bus_bytes[sized].sum() / max(transfer_ns[sized].sum(), 1))
                or None,
                "cost_ms": float((length_ns / scale).sum()),
                "cost_wait_ms": _sum(wait_ns[split] / scale),
                "cost_transfer_ms": _sum(transfer_ns[split] / scale),
                "cost_period": period,
            }
        )
    return sorted(totals, key=lambda row: -row["cost_ms"])


def _group_size(matches: MatchedCollectives, own: IntArray, matched: IntArray) -> int | None:
    size = int(matches.calls.size[own[0]] or matches.members[matched].max(initial=0))
    return size if size > 0 else None


def _sum(values: np.ndarray) -> float | None:
    return float(values.sum()) if len(values) else None


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def gpu_totals(
    run: Run, breakdown: JobBreakdown, matrix: StepMatrix | None
) -> Iterator[GpuTimeRow]:
    compared = _compared(matrix)
    unjoined = {(track.process_id, track.device): track.steps for track in breakdown.tracks}
    query = "select process_id from diagnostics where code = 'kernels_missing'"
    incomplete = {owner for (owner,) in run.sql(query)}
    breaks = run.stored_sql(load_query("analysis", "breaks"))
    for gpu in breakdown.gpus:
        process, key, step = breakdown.processes[gpu.process_id], (gpu.process_id, gpu.device), None
        if key in compared:
            track, own = compared[key]
            count = len(own)
            if len(track.steps) < len(unjoined[key]):
                own = np.flatnonzero(track.steps[own].covered_within(unjoined[key]))
            step = _gpu_means(gpu.steps, own, count)
        whole = _gpu_means(_without_breaks(gpu, breaks), np.zeros(1, np.int64), 1)
        if gpu.process_id in incomplete:
            for times in filter(None, (whole, step)):
                times["launch_delay_ms"] = None
        yield {
            "rank": process["rank"],
            "pid": process["pid"],
            "device": gpu.device,
            "whole": whole,
            "step": step,
        }


def _without_breaks(gpu: GpuTime, breaks: list[Row]) -> dict[str, np.ndarray]:
    """Between two windows or profiling cycles a GPU was not idle, but only not recorded."""
    whole = gpu.whole
    unrecorded_ns = sum(
        row["end_ns"] - row["start_ns"]
        for row in breaks
        if row["process_id"] == gpu.process_id
        and whole["start_ns"][0] < row["start_ns"] < row["end_ns"] < whole["end_ns"][0]
    )
    unrecorded_ns = min(unrecorded_ns, whole["idle_host_ns"][0])
    return whole | {
        name: whole[name] - unrecorded_ns for name in ("end_ns", "idle_ns", "idle_host_ns")
    }


def _gpu_means(columns: Mapping[str, np.ndarray], steps: IntArray, count: int) -> GpuTimes:
    """`steps` make up `count` iterations."""

    def mean_ms(name: str) -> float:
        return float(columns[f"{name}_ns"][steps].sum() / count / 1e6)

    peak = float(np.fmax.reduce(columns["peak_memory_bytes"][steps]))
    return {
        "span_ms": float((columns["end_ns"] - columns["start_ns"])[steps].sum() / count / 1e6),
        "compute_ms": mean_ms("compute"),
        "communication_ms": mean_ms("communication"),
        "overlap_ms": mean_ms("overlap"),
        "copy_ms": mean_ms("copy"),
        "idle_ms": mean_ms("idle"),
        "idle_host_ms": mean_ms("idle_host"),
        "idle_between_kernels_ms": mean_ms("idle_between_kernels"),
        "idle_other_ms": mean_ms("idle_other"),
        "launch_delay_ms": mean_ms("launch_delay"),
        "launches": float(columns["launches"][steps].sum() / count),
        "peak_memory_bytes": None if math.isnan(peak) else int(peak),
    }


def clock_facts(breakdown: JobBreakdown) -> ClockFacts:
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
