"""Finds steps where each is one call, as TensorFlow's and JAX's are."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.intervals import Stretch
from ranktape.model.steps.steps import NO_STEPS
from ranktape.store.schema import STEP_BOUNDS


def steps_from_calls(rows: pa.Table, stretches: list[Stretch]) -> pa.Table:
    """`rows` are a process's loop ranges in order of start. A call's result numbers its step."""
    calls = rows.filter(pc.and_(pc.equal(rows["kind"], "step"), pc.is_valid(rows["result"])))
    if not calls.num_rows:
        return NO_STEPS
    calls = calls.sort_by("result")
    numbers, called, ends = (calls[it].to_numpy() for it in ("result", "start_ns", "end_ns"))
    ended_before = np.concatenate((called[:1], ends[:-1]))

    # What the script does between two calls is part of the second step, unless it is no training.
    # JAX may still be running a step as an evaluation begins, so the evaluation's end tells.
    ended = rows.filter(pc.equal(rows["kind"], "evaluation"))["end_ns"].drop_null()
    evaluations = np.sort(ended.to_numpy())
    follows = np.diff(numbers, prepend=numbers[0]) == 1
    follows &= evaluations.searchsorted(ended_before) == evaluations.searchsorted(called)
    follows &= ~pc.equal(calls["detail"], "first").fill_null(False).to_numpy()
    starts = np.where(follows, ended_before, called)

    # A window of steps opens as the step before it ends.
    for stretch in stretches:
        first = np.searchsorted(ends, stretch.start_ns)
        if first < len(ends) and called[first] < stretch.end_ns:
            opened_by_step = numbers[first] and stretch.whole_after_ns and not follows[first]
            starts[first] = (
                stretch.start_ns if opened_by_step else max(starts[first], stretch.start_ns)
            )

    starts = np.minimum(starts, ends)
    columns = {
        **{name: calls[name] for name in ("process_id", "name")},
        # Another thread than the loop's may have seen the call begin.
        "tid": pc.coalesce(calls["category_name"].cast(pa.string()).cast(pa.int64()), calls["tid"]),
        "step": numbers,
        "start_ns": starts,
        "end_ns": ends,
        "source": pc.utf8_lower(calls["domain"].cast(pa.string())),
    }
    return pa.table(columns, schema=STEP_BOUNDS.arrow)
