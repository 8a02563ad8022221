"""Gathers the data of the report's page."""

from ranktape.analysis.page.bins import clipped
from ranktape.analysis.page.lateness import lateness_map, step_curve
from ranktape.analysis.page.metrics import metric_charts
from ranktape.analysis.page.model import model_times
from ranktape.analysis.page.ranks import culprits_of, gpu_rows, rank_rows
from ranktape.analysis.report import NAMES_ON_PAGE, Report, Row, top_names
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import align_steps
from ranktape.model.compute.rules import Rules
from ranktape.store.run import Run


def gather_contents(run: Run, breakdown: JobBreakdown, report: Report, rules: Rules) -> Row:
    """`report` is `report_on` this run and survey, whose totals and sample are used again."""
    matrix = align_steps(breakdown)
    culprits = culprits_of(report)
    [(origin_ns,)] = run.sql("select coalesce(min(start_ns), 0) from processes")
    return {
        "origin_ns": str(origin_ns),
        "ranks": rank_rows(report["ranks"], culprits),
        "gpus": gpu_rows(report["gpu_time"], culprits),
        "steps": matrix and step_curve(matrix),
        "lateness": matrix and lateness_map(breakdown, matrix, culprits, origin_ns),
        "model": model_times(run, breakdown, matrix, report, rules),
        "totals": _totals(breakdown),
        "collectives": report["collectives"],
        "metrics": metric_charts(run, breakdown.attempt, culprits, origin_ns),
    }


def _totals(breakdown: JobBreakdown) -> dict[str, list[Row]]:
    totals: dict[str, list[Row]] = {"operators": [], "kernels": [], "ranges": []}
    for row in top_names(breakdown, NAMES_ON_PAGE):
        kind, domain, name = row.pop("kind"), row.pop("domain"), row["name"] or ""
        table = {"op": "operators", "kernel": "kernels"}.get(kind, "ranges")
        name = f"{domain}:{name}" if domain and table == "ranges" else name
        totals[table].append({**row, "name": clipped(name)})
    return totals
