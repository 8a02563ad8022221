"""A diff as one page."""

from ranktape.analysis.diff.comparison import Side
from ranktape.analysis.page.bins import clipped
from ranktape.analysis.page.sides import side_contents
from ranktape.model.breakdown.time_by_name import noun
from ranktape.render.web import report_words
from ranktape.render.web.assets import render
from ranktape.render.web.plotly_js import plotly_js
from ranktape.render.web.report_words import Figure
from ranktape.util.queries import Row
from ranktape.util.wording import as_runs, counted, duration

MAX_NAMES = 300


def diff_page(diff: Row, before: Side, after: Side) -> str:
    """`diff` is `diff_of` those sides."""
    names = diff["names"][:MAX_NAMES] if diff["state"] != "same" else []
    phases: list[Row] = [{**diff["step"], "name": "step", "ranks": None}, *diff["phases"]]
    contents = {
        "before": side_contents(before),
        "after": side_contents(after),
        "phases": [{**phase, "ranks": as_runs(phase["ranks"] or ()) or "all"} for phase in phases],
        "collectives": diff["collectives"],
        "names": [
            {**name, "kind": noun(name["kind"]), "name": clipped(name["name"])} for name in names
        ],
    }
    sections = {"verdict": "Verdict", "steps": "Steps", "phases": "Phases"}
    sections |= {"collectives": "Collectives"} if diff["collectives"] else {}
    sections |= {"names": "What changed"} if names else {}
    return render(
        "diff.html",
        diff=diff,
        contents=contents,
        sections=sections,
        figures=_figures(diff),
        has_finished=not after.unfinished,
        plotly=plotly_js(),
        words=report_words,
    )


def _figures(diff: Row) -> list[Figure]:
    step = diff["step"]
    before, after, change, noise = (
        duration(step[f"{it}_ms"] * 1e6) for it in ("before", "after", "change", "noise")
    )
    change = ("+" if step["change_ms"] > 0 else "") + change
    figures = [
        Figure("A's step", before, f"over {counted(diff['before']['steps']['timed'], 'step')}"),
        Figure("B's step", after, f"over {counted(diff['after']['steps']['timed'], 'step')}"),
        Figure("Change", change, f"{step['change_share']:+.1%}", diff["state"] == "slower"),
        Figure("Noise", noise, "what chance would explain"),
    ]
    return figures[:2] if diff["state"] == "unknown" else figures
