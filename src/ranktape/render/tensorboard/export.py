"""Writes a folder of event files: one run for each rank, and `job` for the report."""

import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path

from ranktape.analysis.curves import Curves
from ranktape.analysis.report import Report
from ranktape.render.files import EVENT_FILE, replacing_all
from ranktape.render.tensorboard import events
from ranktape.render.tensorboard.pages import pages


def write_tensorboard(folder: Path, report: Report, curves: list[Curves], flag: str = "-o") -> None:
    # The job's comes last, since a folder that has it is taken for a whole export.
    runs = {**{curve.owner: _rank_events(curve) for curve in curves}, "job": _job_events(report)}
    with replacing_all(folder, [Path(name, EVENT_FILE) for name in runs], flag) as drafts:
        for draft, records in zip(drafts, runs.values(), strict=True):
            with draft.open("wb") as out:
                out.writelines(records)
    for earlier in folder.glob(f"*/{EVENT_FILE}"):
        if earlier.parent.name not in runs:
            with contextlib.suppress(OSError):
                earlier.unlink()
                earlier.parent.rmdir()


def _rank_events(curves: Curves) -> Iterator[bytes]:
    times_s = (curves.ends_ns / 1e9).tolist()
    yield events.header(times_s[0])
    columns = [it.tolist() for it in curves.values.values()]
    for step, time_s, *values in zip(curves.steps.tolist(), times_s, *columns, strict=True):
        known = (it for it in zip(curves.values, values, strict=True) if math.isfinite(it[1]))
        yield events.event(time_s, step, (events.scalar(*it) for it in known))


def _job_events(report: Report) -> Iterator[bytes]:
    compute, steps = report["compute"] or {}, report["steps"] or {}
    shares = {
        "tensor_core": compute.get("tensor_core_share"),
        "mfu": compute.get("mfu"),
        "gpu_busy": _busy_share(report),
    }
    figures = {
        "mean_step_ms": steps.get("mean_ms"),
        "tflops": compute.get("tflops"),
        **{f"{name}_percent": it and 100 * it for name, it in shares.items()},
    }
    values = [events.scalar(f"summary/{tag}", it) for tag, it in figures.items() if it is not None]
    yield events.header(time.time())
    yield events.event(time.time(), 0, [*values, *(events.text(*it) for it in pages(report))])


def _busy_share(report: Report) -> float | None:
    times = [it["step"] or it["whole"] for it in report["gpu_time"]]
    span_ms = sum(it["span_ms"] for it in times)
    return 1 - sum(it["idle_ms"] for it in times) / span_ms if span_ms else None
