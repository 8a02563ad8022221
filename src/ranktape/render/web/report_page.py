"""The report as one page. Its words are in the HTML; its scripts add the tables and the charts."""

from datetime import UTC, datetime

from ranktape.analysis.page.contents import gather_contents
from ranktape.analysis.report import Report, Row
from ranktape.analysis.timeline.excerpts import take_excerpts
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.compute.rules import Rules, load_rules
from ranktape.render.web import report_words
from ranktape.render.web.assets import render
from ranktape.render.web.plotly_js import plotly_js
from ranktape.render.web.report_sections import lay_out, metric_groups
from ranktape.store.run import Run

_OF_A_PLACE = ("id", "title", "start", "end", "ranks")
_CHARTED = {"lateness", "steps", "gpu"}


def report_page(
    run: Run, breakdown: JobBreakdown, report: Report, rules: Rules | None = None
) -> str:
    """`report` is `report_on` this run and survey."""
    contents = gather_contents(run, breakdown, report, rules or load_rules())
    excerpts = take_excerpts(run, breakdown, report)
    sections, missing = lay_out(report, contents, bool(excerpts))
    metrics = metric_groups(contents["metrics"]["charts"])
    has_charts = _CHARTED & sections.keys() or any(each.charts for each in metrics.values())
    return render(
        "report.html",
        report=report,
        contents=contents,
        excerpts=excerpts,
        verdict=_verdict(report, contents, excerpts),
        sections=sections,
        missing=missing,
        metrics=metrics,
        began=_date(int(contents["origin_ns"])),
        plotly=plotly_js() if has_charts else None,
        words=report_words,
    )


def _verdict(report: Report, contents: Row, excerpts: Row | None) -> Row:
    """The viewer reads this out of the page."""
    places = excerpts["places"] if excerpts else []
    return {
        **{key: report[key] for key in ("verdict", "findings", "advice")},
        "places": [{key: place[key] for key in _OF_A_PLACE} for place in places],
        "links": excerpts["links"] if excerpts else {"findings": [], "advice": []},
        "origin_ns": (excerpts or contents)["origin_ns"],
    }


def _date(epoch_ns: int) -> str | None:
    """None for a capture whose clock does not count from 1970."""
    began = datetime.fromtimestamp(max(epoch_ns, 0) / 1e9, UTC)
    return f"{began.day} {began:%b %Y, %H:%M} UTC" if began.year >= 2010 else None
