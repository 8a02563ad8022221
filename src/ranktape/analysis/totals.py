"""The parts of the report that are totals over a run's tables."""

from collections.abc import Sequence
from typing import cast

from ranktape.analysis.report import (
    DiagnosticRow,
    GpuMetricRow,
    GpuWorkRow,
    JobRow,
    NameTotal,
    TopNames,
)
from ranktape.diagnostics import Diagnostic
from ranktape.store.run import Run
from ranktape.util.queries import load_query

NAMES_ON_PAGE = 300


def _rows(run: Run, name: str, **parameters: object) -> list[dict[str, object]]:
    return run.stored_sql(load_query("analysis", name), parameters or None)


def job_facts(run: Run, attempt: int) -> JobRow | None:
    # Not stored, since a job's number changes as other jobs come and go.
    rows = run.sql("select job as number, key, command from jobs where selected").to_pylist()
    if not rows:
        return None
    job = rows[0] | _rows(run, "job")[0]
    start_ns, end_ns = cast(int | None, job.pop("start_ns")), job_end_ns(run)
    duration_s = None if start_ns is None or end_ns is None else (end_ns - start_ns) / 1e9
    return cast(JobRow, job | {"duration_s": duration_s, "attempt": attempt})


def job_end_ns(run: Run) -> int | None:
    """The last process's end, or the latest sign of life of a job that still runs."""
    [job] = run.stored_sql(
        """select greatest(max(end_ns), (select max(end_ns) from coverage)) as end_ns,
               bool_or(role = 'main' and state = 'running') as is_running
           from processes"""
    )
    end_ns: int | None = job["end_ns"]
    if job["is_running"]:  # a job that stands still records nothing but samples and metrics
        [(end_ns,)] = run.sql(
            """select greatest(?::bigint, max(start_ns), (select max(start_ns) from metrics))
               from samples""",
            [end_ns],
        )
    return end_ns


def top_names(run: Run, attempt: int, top: int) -> TopNames:
    names: TopNames = {"operators": [], "ranges": [], "kernels": []}
    for row in cast(list[NameTotal], _rows(run, "top", attempt=attempt, most=top)):
        if row["kind"] in ("op", "kernel"):
            del row["domain"]
            names["operators" if row.pop("kind") == "op" else "kernels"].append(row)
        else:
            names["ranges"].append(row)
    return names


def gpu_work(run: Run, attempt: int) -> list[GpuWorkRow]:
    return cast(list[GpuWorkRow], _rows(run, "gpu", attempt=attempt))


def gpu_metrics(run: Run, attempt: int) -> list[GpuMetricRow]:
    return cast(list[GpuMetricRow], _rows(run, "gpu_metrics", attempt=attempt))


def diagnostics(run: Run, of_analysis: Sequence[Diagnostic] = ()) -> list[DiagnosticRow]:
    """The worst come first."""
    rows = cast(list[DiagnosticRow], run.sql(load_query("analysis", "diagnostics")).to_pylist())
    rows += [
        DiagnosticRow(
            code=note.code,
            severity=note.explanation.severity,
            message=note.message,
            remedy=note.explanation.remedy,
            count=note.count,
            ranks=[],
        )
        for note in of_analysis
    ]
    return sorted(rows, key=lambda row: (row["severity"] != "error", row["severity"] != "warning"))
