"""Finds the steps of a process that was recorded in windows, or lost its oldest events."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import replace_column
from ranktape.arrays.intervals import Intervals, Stretch
from ranktape.model.steps.training_loop import find_steps


def steps_in_stretches(
    rows: pa.Table, collectives: pa.Table, idle: Intervals | None, stretches: list[Stretch]
) -> list[pa.Table]:
    """No step spans a gap. Each has the job's own number, if its optimizer's range tells it."""
    starts, found, count = rows["start_ns"].to_numpy(), [], 0
    for stretch in stretches:
        first, last = np.searchsorted(starts, [stretch.start_ns, stretch.end_ns])
        own = rows.slice(first, last - first)
        steps = find_steps(own, collectives, idle)
        if stretch.whole_after_ns is None:
            steps = steps.slice(1)
        else:
            steps = steps.filter(pc.greater(steps["end_ns"], stretch.whole_after_ns))
        numbers = np.arange(count, count + steps.num_rows)
        updates = (
            own.filter(pc.equal(own["kind"], "optimizer")).select(["start_ns", "seq"]).drop_null()
        )
        if updates.num_rows:
            leading = np.searchsorted(updates["start_ns"].to_numpy(), steps["start_ns"].to_numpy())
            numbers = updates["seq"].to_numpy()[leading.clip(max=updates.num_rows - 1)]
        found.append(replace_column(steps, "step", pa.array(numbers)))
        count += steps.num_rows
    return found
