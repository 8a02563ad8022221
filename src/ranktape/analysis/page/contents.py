"""Gathers all that the report's page shows."""

from dataclasses import dataclass

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.page.bins import LONGEST_FULL_NAME, clipped
from ranktape.analysis.page.history import history_charts
from ranktape.analysis.page.holders import holder_charts
from ranktape.analysis.page.lateness import lateness_map, step_curve
from ranktape.analysis.page.links import link_rows
from ranktape.analysis.page.metrics import metric_charts
from ranktape.analysis.page.model import model_times
from ranktape.analysis.page.ranks import gpu_rows, rank_rows
from ranktape.analysis.report import NameTotal, Report
from ranktape.analysis.timeline.excerpts import faults_in_events, take_excerpts
from ranktape.analysis.totals import NAMES_ON_PAGE
from ranktape.util.queries import Row


@dataclass(frozen=True)
class PageContents:
    """`charts` and `excerpts` are for the page's scripts, which declare their types."""

    report: Report
    charts: Row  # `Contents` in contents.js
    excerpts: Row | None  # for `mountExcerpts` in excerpts.js; None if there is nothing to draw
    is_mostly_history: bool  # then all but the verdict and the history is of the last events


def gather_contents(analysis: Analysis, top: int = 10) -> PageContents:
    report = analysis.report(top)
    history, facts = analysis.history, report["history"]
    [(origin_ns,)] = analysis.run.sql("select coalesce(min(start_ns), 0) from processes")
    charts = {
        "origin_ns": str(origin_ns),
        "history": history_charts(history, facts) if history and facts else None,
        **(_no_events() if analysis.span else _of_events(analysis, report, origin_ns)),
    }
    excerpts = None if analysis.span else take_excerpts(analysis)
    return PageContents(report, charts, excerpts, analysis.is_mostly_history)


def _no_events() -> Row:
    return {
        "ranks": rank_rows([], set()),
        "gpus": gpu_rows([], set()),
        "steps": None,
        "lateness": None,
        "model": None,
        "totals": {},
        "collectives": [],
        "links": None,
        "holders": [],
        "metrics": {"count": 0, "gpu_bytes": None, "charts": []},
    }


def _of_events(analysis: Analysis, report: Report, origin_ns: int) -> Row:
    run, names = analysis.run, analysis.top_names(NAMES_ON_PAGE)
    breakdown, matrix, peers = analysis.breakdown, analysis.matrix, analysis.peers
    faults = faults_in_events(analysis).values()
    culprits = {rank for fault in faults for rank in fault.ranks}
    # A slow link delays the transfers of all, and makes no rank late.
    late = {rank for fault in faults if fault.kind != "slow_link" for rank in fault.ranks}
    return {
        "ranks": rank_rows(report["ranks"], culprits),
        "gpus": gpu_rows(report["gpu_time"], culprits),
        "steps": matrix and step_curve(matrix.numbers, matrix.step_ns),
        "lateness": matrix and peers and lateness_map(breakdown, matrix, peers, late, origin_ns),
        "model": model_times(analysis),
        "totals": {
            "operators": list(map(_total, names["operators"])),
            "kernels": list(map(_total, names["kernels"])),
            "ranges": list(map(_total, names["ranges"])),
        },
        "collectives": report["collectives"],
        "links": link_rows(analysis),
        "holders": holder_charts(analysis.holders, origin_ns),
        "metrics": metric_charts(run, analysis.attempt, culprits, origin_ns),
    }


def _total(total: NameTotal) -> NameTotal:
    shown = total.copy()
    shown.pop("kind", None)
    domain, name = shown.pop("domain", None), total["name"] or ""
    shown["name"] = clipped(f"{domain}:{name}" if domain else name, LONGEST_FULL_NAME)
    return shown
