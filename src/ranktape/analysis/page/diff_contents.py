"""What the page of a diff shows."""

from dataclasses import dataclass
from statistics import fmean

from ranktape.analysis.diff.result import Diff
from ranktape.analysis.diff.sides import EventSide, Side
from ranktape.analysis.page.bins import LONGEST_FULL_NAME, clipped
from ranktape.analysis.page.history import episode_rows, mean_step_ms
from ranktape.analysis.page.lateness import step_curve
from ranktape.analysis.summaries import phase_columns
from ranktape.model.breakdown.time_by_name import noun
from ranktape.util.queries import Row
from ranktape.util.wording import as_runs

MAX_NAMES = 300


@dataclass(frozen=True)
class DiffContents:
    diff: Diff
    charts: Row  # for diff/main.js, which declares its type
    has_finished: bool  # whether no rank of the later job failed


def gather_diff_contents(diff: Diff, before: Side, after: Side) -> DiffContents:
    """`diff` is that of those sides, with all its names."""
    names = diff["names"][:MAX_NAMES] if diff["state"] != "same" else []
    phases = [
        {**phase, "ranks": as_runs(phase["ranks"] or ()) or "all"} for phase in diff["phases"]
    ]
    charts = {
        "before": _side(before),
        "after": _side(after),
        "phases": [{**diff["step"], "name": "step", "ranks": "all"}, *phases],
        "collectives": diff["collectives"],
        "names": [
            {**row, "kind": noun(row["kind"]), "name": clipped(row["name"], LONGEST_FULL_NAME)}
            for row in names
        ],
    }
    return DiffContents(diff, charts, not after.unfinished)


def _side(side: Side) -> Row:
    """A job's steps, its mean step by phase over all ranks, and a history's episodes."""
    steps = step_curve(side.numbers, side.step_ns)
    if history := side.history:
        ranks = [mean_step_ms(rank, history) for rank in history["ranks"]]
        parts = {name: fmean(rank[name] for rank in ranks) for name in ranks[0]}
        return {"steps": steps, "parts": parts, "episodes": episode_rows(history)}
    assert isinstance(side, EventSide)
    columns = phase_columns(side.matrix.times.mean(axis=0, dtype=float))
    parts = {name: side.measure(times).mean_ns / 1e6 for name, times in columns.items()}
    parts["unsplit"] = round(parts.pop("collective") - parts["wait"] - parts["transfer"], 4)
    return {"steps": steps, "parts": parts, "episodes": None}
