"""A run's summary for a notebook. It has no scripts, so it shows in an untrusted one too."""

from ranktape.analysis.digest import culprits_of
from ranktape.analysis.report import Report
from ranktape.render.web import report_words
from ranktape.render.web.assets import render
from ranktape.store.schema import PHASES

_MAX_RANKS = 8


def summary_html(report: Report) -> str:
    culprits = culprits_of(report)
    timed = [row for row in report["ranks"] if row["step_ms"]]
    timed.sort(key=lambda row: row["rank"] not in culprits)
    return render(
        "report_notebook.html",
        report=report,
        ranks=timed[:_MAX_RANKS],
        more_ranks=len(timed[_MAX_RANKS:]),
        culprits=culprits,
        phases=PHASES,
        words=report_words,
    )
