"""Gathers all that the report's page shows."""

from dataclasses import dataclass

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.digest import culprits_of
from ranktape.analysis.page.bins import clipped
from ranktape.analysis.page.lateness import lateness_map, step_curve
from ranktape.analysis.page.metrics import metric_charts
from ranktape.analysis.page.model import model_times
from ranktape.analysis.page.ranks import gpu_rows, rank_rows
from ranktape.analysis.report import NameTotal, Report
from ranktape.analysis.timeline.excerpts import take_excerpts
from ranktape.analysis.totals import NAMES_ON_PAGE
from ranktape.util.queries import Row


@dataclass(frozen=True)
class PageContents:
    """`charts` and `excerpts` are for the page's scripts, which declare their types."""

    report: Report
    charts: Row  # `Contents` in contents.js
    excerpts: Row | None  # for `mountExcerpts` in excerpts.js; None if there is nothing to draw


def gather_contents(analysis: Analysis, top: int = 10) -> PageContents:
    run, report = analysis.run, analysis.report(top)
    breakdown, matrix, peers = analysis.breakdown, analysis.matrix, analysis.peers
    culprits, names = culprits_of(report), analysis.top_names(NAMES_ON_PAGE)
    [(origin_ns,)] = run.sql("select coalesce(min(start_ns), 0) from processes")
    charts = {
        "origin_ns": str(origin_ns),
        "ranks": rank_rows(report["ranks"], culprits),
        "gpus": gpu_rows(report["gpu_time"], culprits),
        "steps": matrix and step_curve(matrix),
        "lateness": matrix
        and peers
        and lateness_map(breakdown, matrix, peers, culprits, origin_ns),
        "model": model_times(analysis),
        "totals": {
            "operators": list(map(_total, names["operators"])),
            "kernels": list(map(_total, names["kernels"])),
            "ranges": list(map(_total, names["ranges"])),
        },
        "collectives": report["collectives"],
        "metrics": metric_charts(run, analysis.attempt, culprits, origin_ns),
    }
    return PageContents(report, charts, take_excerpts(analysis))


def _total(total: NameTotal) -> NameTotal:
    shown = total.copy()
    shown.pop("kind", None)
    domain, name = shown.pop("domain", None), total["name"] or ""
    shown["name"] = clipped(f"{domain}:{name}" if domain else name)
    return shown
