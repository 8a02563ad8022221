"""A run's summary for a notebook. It has no scripts, so it shows in an untrusted one too."""

from ranktape.analysis.page.ranks import culprits_of
from ranktape.analysis.report import build_report
from ranktape.render.web import report_words
from ranktape.render.web.assets import render
from ranktape.store.run import Run
from ranktape.store.schema import PHASES

_MAX_RANKS = 8


def summary_html(run: Run) -> str:
    report = build_report(run)
    culprits = culprits_of(report)
    timed = [it for it in report["ranks"] if it["step_ms"]]
    timed.sort(key=lambda it: it["rank"] not in culprits)
    return render(
        "report_notebook.html",
        report=report,
        ranks=timed[:_MAX_RANKS],
        more_ranks=len(timed[_MAX_RANKS:]),
        culprits=culprits,
        phases=PHASES,
        words=report_words,
    )
