"""A diff as one page."""

from pathlib import PurePath

from ranktape.analysis.diff.result import Diff
from ranktape.analysis.page.diff_contents import DiffContents
from ranktape.render import diff_text
from ranktape.render.web import history_words, report_words
from ranktape.render.web.assets import render
from ranktape.render.web.plotly_js import plotly_js
from ranktape.render.web.report_words import Figure
from ranktape.util.wording import counted, duration

_TITLES = {"slower": "Slower", "faster": "Faster", "same": "No change", "unknown": "Cannot tell"}


def diff_page(page: DiffContents) -> str:
    diff, contents = page.diff, page.charts
    sections = {"verdict": "Verdict", "steps": "Steps", "phases": "Phases"}
    sections |= {"ledgers": "Goodput", "episodes": "Episodes"} if diff["basis"] == "history" else {}
    sections |= {"collectives": "Collectives"} if diff["collectives"] else {}
    sections |= {"names": "What changed"} if contents["names"] else {}
    return render(
        "diff.html",
        diff=diff,
        contents=contents,
        sections=sections,
        figures=_figures(diff),
        has_finished=page.has_finished,
        plotly=plotly_js(),
        words=report_words,
        diff_words=diff_text,
        history_words=history_words,
        badge=_TITLES[diff["state"]],
        title=_title(diff),
    )


def _title(diff: Diff) -> str:
    inputs = [diff["before"]["input"], diff["after"]["input"]]
    names = [PurePath(given).name for given in inputs]
    sides = " → ".join(names if names[0] != names[1] else inputs)
    return f"{sides} · {report_words.title_words(diff['summary'])}"


def _figures(diff: Diff) -> list[Figure]:
    step = diff["step"]
    before, after, change, noise = (
        duration(ms * 1e6)
        for ms in (step["before_ms"], step["after_ms"], step["change_ms"], step["noise_ms"])
    )
    change = ("+" if step["change_ms"] > 0 else "") + change
    figures = [
        Figure("A's step", before, f"over {counted(diff['before']['steps']['timed'], 'step')}"),
        Figure("B's step", after, f"over {counted(diff['after']['steps']['timed'], 'step')}"),
        Figure("Change", change, f"{step['change_share']:+.1%}", diff["state"] == "slower"),
        Figure("Noise", noise, "what chance would explain"),
    ]
    return figures[:2] if diff["state"] == "unknown" else figures
