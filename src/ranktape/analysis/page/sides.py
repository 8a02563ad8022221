"""What the page of a diff draws of each job."""

from ranktape.analysis.diff.comparison import Side
from ranktape.analysis.page.lateness import step_curve
from ranktape.analysis.summaries import phase_columns
from ranktape.util.queries import Row


def side_contents(side: Side) -> Row:
    """Its steps, and its mean step by phase, over all ranks."""
    means = phase_columns(side.matrix.times.mean(axis=(0, 1), dtype=float) / 1e6)
    parts = {name: float(it) for name, it in means.items()}
    parts["unsplit"] = round(parts.pop("collective") - parts["wait"] - parts["transfer"], 4)
    return {"steps": step_curve(side.matrix), "parts": parts}
