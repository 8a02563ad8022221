"""What is known of GPU work by its name, and the time that a call's work covers."""

import numpy as np
import pyarrow as pa

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.keys import sum_by
from ranktape.model.compute.rules import Rules
from ranktape.model.operators.slices import operator_query
from ranktape.store.run import Run

_OTHER_WORK = {"graph": None}  # what one that was traced as a whole runs is not known


class WorkNames:
    def __init__(self, run: Run, condition: str, rules: Rules) -> None:
        found = run.sql(operator_query("work_names", condition=condition)).to_arrow()
        kinds, names = found["kind"].to_pylist(), found["name"].fill_null("").to_pylist()
        uses = [
            rules.uses_tensor_cores(*kernel) if kind == "kernel" else _OTHER_WORK.get(kind, False)
            for kind, *kernel in zip(kinds, names, found["registers"].to_pylist(), strict=True)
        ]
        self.table = found.append_column("tensor_cores", pa.array(uses, pa.bool_()))
        self._short_names: list[str] = found["short_name"].to_pylist()
        self.is_product = np.array(
            [
                bool(use) or rules.is_product_kernel(name)
                for use, name in zip(uses, names, strict=True)
            ],
            bool,
        )
        self._keys = found["name_key"].to_numpy()

    def leaf(self, place: int) -> str:
        return self._short_names[place].replace("/", ".")

    def places(self, work: pa.Table) -> IntArray:
        places: IntArray = np.searchsorted(self._keys, work["name_key"].to_numpy())
        return places


def busy_and_idle(work: pa.Table, calls: IntArray, count: int) -> tuple[IntArray, IntArray]:
    """For each call: the time in which any of its work ran, and the gaps within that."""
    starts, ends = (work[column].fill_null(0).to_numpy() for column in ("start_ns", "end_ns"))
    timed = np.flatnonzero((ends >= starts) & work["start_ns"].is_valid().to_numpy(False))
    timed = timed[np.lexsort((starts[timed], calls[timed]))]
    if not len(timed):
        return np.zeros(count, np.int64), np.zeros(count, np.int64)
    calls, starts, ends = calls[timed], starts[timed], ends[timed]
    is_first = np.diff(calls, prepend=-1) != 0
    firsts, groups = np.flatnonzero(is_first), np.cumsum(is_first) - 1
    # Calls are laid end to end, so that one running maximum serves them all.
    spans = np.maximum.reduceat(ends, firsts) - starts[firsts]
    shifts = (np.cumsum(spans) - spans - starts[firsts])[groups]
    reach = np.append(0, np.maximum.accumulate(ends + shifts)[:-1])
    idle = sum_by(calls, (starts + shifts - reach).clip(min=0), count)
    return sum_by(calls[firsts], spans, count) - idle, idle
