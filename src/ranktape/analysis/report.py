"""Gathers what `ranktape report` says. The result is the JSON report itself."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from ranktape.analysis import summaries
from ranktape.analysis.advice import give_advice
from ranktape.analysis.verdict import reach_verdict
from ranktape.model.breakdown.job import JobBreakdown, compute_breakdown
from ranktape.model.breakdown.step_matrix import align_steps
from ranktape.model.compute.rules import Rules, load_rules
from ranktape.model.operators.sample import take_sample
from ranktape.model.operators.summary import compute_summary
from ranktape.model.steps.finder import find_more_steps
from ranktape.store.run import Made, Run
from ranktape.store.schema import PHASES
from ranktape.util.errors import RanktapeError
from ranktape.util.queries import load_query

Row = dict[str, Any]
Report = dict[str, Any]

NAMES_ON_PAGE = 300


def query(run: Run, name: str, **parameters: object) -> list[Row]:
    return run.sql(load_query("analysis", name), parameters or None).to_pylist()


def top_names(breakdown: JobBreakdown, most: int) -> list[Row]:
    """So many each of operators, kernels and ranges."""
    counts: Counter[str] = Counter()
    rows = []
    for row in breakdown.totals:
        counts[table := row["kind"] if row["kind"] in ("op", "kernel") else "range"] += 1
        if counts[table] <= most:
            rows.append(dict(row))
    return rows


def build_report(
    run: Run, attempt: int | None = None, most: int = 10, rules: Rules | None = None
) -> Report:
    """`attempt` defaults to the last; `most` bounds the lists of operators, ranges and kernels."""
    return report_on(run, breakdown_of(run, attempt), most, rules)


def breakdown_of(run: Run, attempt: int | None = None) -> JobBreakdown:
    [(attempts,)] = run.sql("select coalesce(max(attempt), 0) + 1 from processes")
    if attempt is None:
        attempt = attempts - 1
    elif not 0 <= attempt < attempts:
        raise RanktapeError(f"there is no attempt {attempt}. Choose one from 0 to {attempts - 1}.")
    _frugally(run, lambda: find_more_steps(run))
    return _frugally(run, lambda: compute_breakdown(run, attempt))


def report_on(
    run: Run, breakdown: JobBreakdown, most: int = 10, rules: Rules | None = None
) -> Report:
    return _frugally(run, lambda: _report_on(run, breakdown, most, rules))


def _frugally(run: Run, work: Callable[[], Made]) -> Made:
    """The run's own limit comes back afterwards, for whatever its owner asks next."""
    [(limit,)] = run.sql("select current_setting('memory_limit')")
    try:
        return run.frugally(work)
    finally:
        run.sql(f"set memory_limit = '{limit}'")


def _report_on(run: Run, breakdown: JobBreakdown, most: int, rules: Rules | None) -> Report:
    job, attempt = next(iter(query(run, "job")), None), breakdown.attempt
    matrix = align_steps(breakdown)
    verdict = reach_verdict(run, breakdown, matrix)
    sample = take_sample(run, breakdown, matrix, rules or load_rules())
    means = summaries.step_means(breakdown, matrix) if matrix else {}
    breakdown.totals = query(run, "top", attempt=attempt, most=max(most, NAMES_ON_PAGE))
    top = top_names(breakdown, most)
    return {
        "job": job and {**job, "attempt": attempt},
        "verdict": {"state": verdict.state, "summary": verdict.summary, "advice": verdict.advice},
        "findings": list(map(asdict, verdict.findings)),
        "notes": list(map(asdict, verdict.notes)),
        "advice": list(map(asdict, give_advice(run, breakdown, matrix, sample))),
        "ranks": [_rank(row, means) for row in query(run, "ranks", attempt=attempt)],
        "steps": matrix and summaries.step_facts(matrix),
        "replay": verdict.replay,
        "collectives": summaries.collective_totals(breakdown, matrix),
        "clock": summaries.clock_facts(breakdown),
        "gpu_time": list(summaries.gpu_totals(breakdown, matrix)),
        "compute": sample and compute_summary(run, sample, attempt, most),
        "operators": [_without_kind(row) for row in top if row["kind"] == "op"],
        "ranges": [row for row in top if row["kind"] not in ("op", "kernel")],
        "kernels": [_without_kind(row) for row in top if row["kind"] == "kernel"],
        "gpus": query(run, "gpu", attempt=attempt),
        "gpu_metrics": query(run, "gpu_metrics", attempt=attempt),
        "diagnostics": query(run, "diagnostics"),
    }


def _rank(row: Row, means: dict[int, Row]) -> Row:
    """A rank that is not compared keeps the times of its own steps, as its host saw them."""
    own = means.get(row.pop("process_id"), {})
    row = dict.fromkeys(("timed_on", "wait_ms", "transfer_ms", "entered_last")) | row | own
    if row.pop("has_only_calls") and row["timed_on"] != "gpu":
        row |= dict.fromkeys(("collective_ms", "wait_ms", "transfer_ms"))
    phases = {phase: row.pop(f"{phase}_ms") for phase in PHASES}
    if row["step_source"] == "tensorflow" and row["timed_on"] != "gpu":
        phases = dict.fromkeys(PHASES) | {"other": row["step_ms"]}
        row |= dict.fromkeys(("wait_ms", "transfer_ms", "entered_last"))
    return {**row, "timed_steps": row["timed_steps"] or 0, "phases_ms": phases}


def _without_kind(row: Row) -> Row:
    return {key: value for key, value in row.items() if key not in ("kind", "domain")}
