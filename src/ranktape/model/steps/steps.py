"""One process's steps: as rows of `step_bounds`, and as the arrays that analyses read."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ranktape.arrays.grouping import BoolArray, IntArray, as_arrays
from ranktape.arrays.intervals import Intervals
from ranktape.model.steps.phases import by_process
from ranktape.model.steps.sources import StepSource, step_source
from ranktape.store.run import Run
from ranktape.store.schema import STEP_BOUNDS
from ranktape.util.queries import load_query

NO_STEPS = STEP_BOUNDS.arrow.empty_table()


@dataclass(frozen=True)
class Steps:
    """Each array has the shape (steps,), in order of time."""

    numbers: IntArray
    spans: Intervals  # on the host
    tid: int | None  # the loop's thread; None if the steps are marked on the GPU
    follows_break: BoolArray  # recording stopped before the step, or had not begun
    source: str
    mark: str  # the name of the range or kernel that marks them

    def only(self, places: IntArray) -> "Steps":
        kept = {name: getattr(self, name)[places] for name in ("numbers", "spans", "follows_break")}
        return replace(self, **kept)

    @property
    def since_last(self) -> Intervals:
        """Each step with what lies between it and the one before."""
        starts = np.where(self.follows_break, self.spans.starts, np.roll(self.spans.ends, 1))
        return Intervals(starts, self.spans.ends)

    @property
    def capabilities(self) -> StepSource:
        return step_source(self.source)


def step_rows(
    process_id: int, tid: int | None, name: str, source: str, numbers: IntArray, spans: Intervals
) -> pa.Table:
    alike = {"process_id": process_id, "tid": tid, "name": name, "source": source}
    columns = {column: pa.repeat(value, len(spans)) for column, value in alike.items()}
    columns |= {"step": numbers, "start_ns": spans.starts, "end_ns": spans.ends}
    return pa.table(columns).select(STEP_BOUNDS.arrow.names).cast(STEP_BOUNDS.arrow)


def read_steps(run: Run) -> dict[int, Steps]:
    """By process id."""
    rows = run.sql(load_query("model.steps", "steps")).to_arrow()
    return {
        process_id: Steps(
            own["step"],
            Intervals(own["start_ns"], own["end_ns"]),
            int(own["tid"][0]) if own["tid"][0] >= 0 else None,
            np.diff(own["opened_ns"], prepend=-1) != 0,
            str(own["source"][0]),
            str(own["name"][len(own["name"]) // 2]),  # the first may be of another function
        )
        for process_id, own in by_process(as_arrays(rows)).items()
    }
