"""Writes a folder of event files: one run for each rank, and `job` for the report."""

import contextlib
import math
import time
from collections.abc import Iterator
from pathlib import Path

from ranktape.analysis.curves import Curves
from ranktape.analysis.digest import gpu_idle_share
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
    columns = [values.tolist() for values in curves.values.values()]
    for step, time_s, *values in zip(curves.steps.tolist(), times_s, *columns, strict=True):
        known = (pair for pair in zip(curves.values, values, strict=True) if math.isfinite(pair[1]))
        yield events.event(time_s, step, (events.scalar(*pair) for pair in known))


def _job_events(report: Report) -> Iterator[bytes]:
    compute, steps, idle = report["compute"], report["steps"], gpu_idle_share(report)
    shares = {
        "tensor_core": compute["tensor_core_share"] if compute else None,
        "mfu": compute["mfu"] if compute else None,
        "gpu_busy": None if idle is None else 1 - idle,
    }
    figures = {
        "mean_step_ms": steps["mean_ms"] if steps else None,
        "tflops": compute["tflops"] if compute else None,
        **{f"{name}_percent": share and 100 * share for name, share in shares.items()},
    }
    values = [
        events.scalar(f"summary/{tag}", value)
        for tag, value in figures.items()
        if value is not None
    ]
    yield events.header(time.time())
    yield events.event(time.time(), 0, [*values, *(events.text(*page) for page in pages(report))])
