"""A row for each rank and each GPU, and the few of them that get a bar."""

from collections.abc import Callable
from typing import Any

from ranktape.analysis.digest import gpu_periods
from ranktape.analysis.page.bins import bin_size, clipped, worst_of
from ranktape.analysis.report import GpuTimeRow, GpuTimes, Owner, RankRow
from ranktape.model.breakdown.tracks import WORK
from ranktape.util.queries import Row

_MAX_ROWS, _MAX_BARS = 2048, 16


def rank_rows(ranks: list[RankRow], culprits: set[int]) -> Row:
    rows = [
        {
            **_owner(rank, culprits),
            "state": rank["state"],
            "steps": rank["steps"],
            "collectives": rank["collectives"],
            "host": rank["host"] and clipped(rank["host"]),
            "role": rank["task"] and clipped(rank["task"]),
            "step_ms": rank["step_ms"],
            "parts": _phases(rank),
        }
        for rank in ranks
        if rank["state"] != "missing"  # those have one line under the verdict
    ]
    return bounded(rows, lambda row: sum(row["parts"][phase] or 0 for phase in WORK))


def _phases(rank: RankRow) -> Row:
    """`unsplit` is time in collectives that is not known as a wait or a transfer."""
    phases = {**rank["phases_ms"], "wait": rank["wait_ms"], "transfer": rank["transfer_ms"]}
    whole = phases.pop("collective")
    rest = whole and whole - (phases["wait"] or 0) - (phases["transfer"] or 0)
    return _rounded({**phases, "unsplit": rest})


def gpu_rows(gpus: list[GpuTimeRow], culprits: set[int]) -> Row:
    period, shown = gpu_periods(gpus)
    rows = [_gpu(gpu, times, culprits) for gpu, times in shown]
    return {**bounded(rows, lambda row: -row["parts"]["communication"]), "period": period}


def _gpu(gpu: GpuTimeRow, times: GpuTimes, culprits: set[int]) -> Row:
    """A GPU's parts add up to its span."""
    exposed = times["communication_ms"] - times["overlap_ms"]
    parts = {
        "compute": times["compute_ms"] - times["overlap_ms"],
        "overlap": times["overlap_ms"],
        "communication": exposed,
        "copies": max(times["span_ms"] - times["idle_ms"] - times["compute_ms"] - exposed, 0),
        "starved": times["idle_host_ms"],
        "idle": times["idle_ms"] - times["idle_host_ms"],
    }
    return {
        **_owner(gpu, culprits),
        "device": gpu["device"],
        "span_ms": times["span_ms"],
        "peak_memory_bytes": times["peak_memory_bytes"],
        "parts": _rounded(parts),
    }


def _owner(row: Owner, culprits: set[int]) -> Row:
    name = f"pid {row['pid']}" if row["rank"] is None else f"rank {row['rank']}"
    return {"name": name, "is_culprit": row["rank"] in culprits}


def _rounded(times_ms: Row) -> Row:
    return {name: ms and round(ms, 4) for name, ms in times_ms.items()}


def bounded(rows: list[Row], own_time: Callable[[Row], float]) -> Row:
    """`bars` are places in `rows`. Whoever waits least is the one that the others wait for."""

    def badness(row: Row) -> Any:
        return row["is_culprit"], own_time(row)

    kept = worst_of(rows, _MAX_ROWS, badness)
    places = [place for place, item in enumerate(kept) if any(item["parts"].values())]
    return {
        "count": len(rows),
        "rows": kept,
        "bars": worst_of(places, _MAX_BARS, lambda place: badness(kept[place])),
        "per_bar": bin_size(len(rows), _MAX_ROWS) * bin_size(len(places), _MAX_BARS),
    }
