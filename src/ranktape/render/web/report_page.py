"""The report as one page. Its words are in the HTML; its scripts add the tables and the charts."""

from datetime import UTC, datetime

from ranktape.analysis.memory import words as holder_words
from ranktape.analysis.page.contents import PageContents
from ranktape.analysis.report import Report
from ranktape.render import holders_text
from ranktape.render.web import history_words, report_words
from ranktape.render.web.assets import render
from ranktape.render.web.plotly_js import plotly_js
from ranktape.render.web.report_sections import lay_out, metric_groups
from ranktape.util.queries import Row

_OF_A_PLACE = ("id", "title", "start", "end", "ranks")
_CHARTED = {"history", "lateness", "steps", "gpu"}


def report_page(page: PageContents) -> str:
    report, contents, excerpts = page.report, page.charts, page.excerpts
    sections, missing = lay_out(page)
    metrics = metric_groups(contents["metrics"]["charts"])
    has_charts = _CHARTED & sections.keys() or any(group.charts for group in metrics.values())
    has_charts = has_charts or bool(contents["holders"])
    began = _date(int(contents["origin_ns"]))
    return render(
        "report.html",
        report=report,
        contents=contents,
        excerpts=excerpts,
        verdict=_verdict(report, contents, excerpts),
        sections=sections,
        missing=missing,
        metrics=metrics,
        began=began,
        title=_title(report, began),
        plotly=plotly_js() if has_charts else None,
        words=report_words,
        history_words=history_words,
        holder_words=holder_words,
        holders_text=holders_text,
        is_mostly_history=page.is_mostly_history,
        has_span=bool(report["history"] and report["history"]["span"]),
    )


def _title(report: Report, began: str | None) -> str:
    """What tells two pages apart comes first, since a tab or a mail shows only the start."""
    program = report_words.program_of(report["job"]["command"] or "") if report["job"] else None
    span = report["history"] and report["history"]["span"]
    verdict = report_words.title_words(report_words.headlines(report)[0]["summary"])
    return " · ".join(filter(None, (program, began, span and f"span {span}", verdict)))


def _verdict(report: Report, contents: Row, excerpts: Row | None) -> Row:
    """The viewer reads this out of the page."""
    places = excerpts["places"] if excerpts else []
    return {
        "verdict": report["verdict"],
        "findings": report["findings"],
        "advice": report["advice"],
        "places": [{key: place[key] for key in _OF_A_PLACE} for place in places],
        "links": excerpts["links"] if excerpts else {"findings": [], "advice": []},
        "roles": excerpts["roles"] if excerpts else {},
        "origin_ns": (excerpts or contents)["origin_ns"],
    }


def _date(epoch_ns: int) -> str | None:
    """None for a capture whose clock does not count from 1970."""
    began = datetime.fromtimestamp(max(epoch_ns, 0) / 1e9, UTC)
    return f"{began.day} {began:%b %Y, %H:%M:%S} UTC" if began.year >= 2010 else None
