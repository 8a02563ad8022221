"""Gathers what `ranktape report` says. The result is the JSON report itself."""

from typing import Any

from ranktape.errors import RanktapeError
from ranktape.queries import load_query
from ranktape.store.run import Run
from ranktape.store.schema import PHASES

Row = dict[str, Any]
Report = dict[str, Any]


def query(run: Run, name: str, **parameters: object) -> list[Row]:
    return run.sql(load_query("analysis", name), parameters or None).to_pylist()


def build_report(run: Run, attempt: int | None = None, most: int = 10) -> Report:
    """`attempt` defaults to the last; `most` bounds the lists of operators, ranges and kernels."""
    job = next(iter(query(run, "job")), None)
    attempts = job["attempts"] if job else 1
    if attempt is None:
        attempt = attempts - 1
    elif not 0 <= attempt < attempts:
        raise RanktapeError(f"there is no attempt {attempt}. Choose one from 0 to {attempts - 1}.")
    top = query(run, "top", attempt=attempt, most=most)
    return {
        "job": job and {**job, "attempt": attempt},
        "ranks": [_with_phases(row) for row in query(run, "ranks", attempt=attempt)],
        "findings": [],
        "operators": [_without_kind(row) for row in top if row["kind"] == "op"],
        "ranges": [row for row in top if row["kind"] not in ("op", "kernel")],
        "kernels": [_without_kind(row) for row in top if row["kind"] == "kernel"],
        "gpus": query(run, "gpu", attempt=attempt),
        "gpu_metrics": query(run, "gpu_metrics", attempt=attempt),
        "diagnostics": query(run, "diagnostics"),
    }


def _with_phases(row: Row) -> Row:
    phases = {phase: row.pop(f"{phase}_ms") for phase in PHASES}
    return {**row, "timed_steps": row["timed_steps"] or 0, "phases_ms": phases}


def _without_kind(row: Row) -> Row:
    return {key: value for key, value in row.items() if key not in ("kind", "domain")}
