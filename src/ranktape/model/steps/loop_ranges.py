"""Keeps, out of all the ranges that stream past, the few that outline a training loop."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ranktape.arrays.intervals import Intervals, Stretch, union
from ranktape.model.collectives.host_calls import find_collectives
from ranktape.model.steps.step_calls import steps_from_calls
from ranktape.model.steps.training_loop import find_steps
from ranktape.model.steps.windows import steps_in_stretches
from ranktape.store import schema
from ranktape.store.arrow_types import NAME

_KEPT_KINDS = pa.array(
    ["data", "backward", "optimizer", "gc", "collective", "backend", "step", "evaluation"]
)
_COMPILED_REGION = "Torch-Compiled Region"
_BLOCKING_OPERATORS = r"^(_?c10d_functional::wait_tensor|c10d::monitored_barrier_)"
_DROPPED_COLUMNS = ["shapes", "payload", "end_payload", "style", "end_reason", "kernel"]

# The pause between two operators in a row is Python at work, not a wait.
_BUSY_GAP_NS = 100_000


def _where(column: pa.ChunkedArray, test: Callable[[pa.Array], pa.Array]) -> NDArray[np.bool_]:
    """Tests a dictionary column's few values, not its many rows."""
    encoded = column.combine_chunks()
    passes = test(encoded.dictionary)
    if not pc.any(passes).as_py():
        return np.zeros(len(encoded), bool)
    answer: NDArray[np.bool_] = passes.take(encoded.indices).fill_null(False).to_numpy(False)
    return answer


def _by_process(rows: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    rows = rows.sort_by([("process_id", "ascending"), ("start_ns", "ascending")])
    process_ids, firsts, counts = np.unique(
        rows["process_id"].to_numpy(), return_index=True, return_counts=True
    )
    for process_id, first, count in zip(process_ids.tolist(), firsts, counts, strict=True):
        yield process_id, rows.slice(first, count)


class LoopRanges:
    def __init__(self) -> None:
        self._rows: list[pa.Table] = []
        self._busy: dict[int, list[Intervals]] = defaultdict(list)

    def add(self, rows: pa.Table) -> None:
        kinds, names = rows["kind"], rows["name"]
        if not rows.num_rows or not _where(kinds, lambda kind: pc.not_equal(kind, "nvtx")).any():
            return
        outermost = pc.equal(rows["depth"], 0).fill_null(False).to_numpy()
        operators = outermost & _where(kinds, lambda kind: pc.equal(kind, "op"))
        kept = _where(kinds, lambda kind: pc.is_in(kind, _KEPT_KINDS))
        kept |= outermost & _where(kinds, lambda kind: pc.equal(kind, "module"))
        kept |= operators & _where(names, lambda name: pc.starts_with(name, _COMPILED_REGION))
        outline = rows.drop_columns(_DROPPED_COLUMNS).filter(kept)
        plain = [(f.name, pa.string() if f.type == NAME else f.type) for f in outline.schema]
        self._rows.append(outline.cast(pa.schema(plain)))

        operators &= ~_where(
            names, lambda name: pc.match_substring_regex(name, _BLOCKING_OPERATORS)
        )
        running = rows.select(["process_id", "start_ns", "end_ns"]).filter(operators).drop_null()
        for process_id, own in _by_process(running):
            busy = Intervals(own["start_ns"].to_numpy(), own["end_ns"].to_numpy())
            self._busy[process_id].append(busy.merged(_BUSY_GAP_NS))

    def so_far(self) -> dict[str, pa.Table]:
        """Of one process, for `resume`."""
        busy = union(*(spans for own in self._busy.values() for spans in own))
        rows = {"outline": pa.concat_tables(self._rows)} if self._rows else {}
        return {"busy": pa.table({"start_ns": busy.starts, "end_ns": busy.ends}), **rows}

    def resume(self, process_id: int, earlier: Mapping[str, pa.Table]) -> None:
        self._busy[process_id].append(
            Intervals(*(column.to_numpy() for column in earlier["busy"].columns))
        )
        if "outline" in earlier:
            self._rows.append(earlier["outline"])

    def tables(
        self, stretches: Mapping[int, list[Stretch]] | None = None
    ) -> tuple[pa.Table, pa.Table]:
        """`collectives` and `steps`. `stretches` are of the processes not recorded throughout."""
        collectives = [schema.COLLECTIVES.arrow.empty_table()]
        steps = [schema.STEPS.arrow.empty_table()]
        for process_id, rows in _by_process(pa.concat_tables(self._rows)) if self._rows else ():
            if pc.all(pc.equal(rows["kind"], "gc")).as_py():
                continue
            collectives.append(find_collectives(rows))
            busy = union(*self._busy[process_id], bridging_ns=_BUSY_GAP_NS)
            idle = _idle_in_collectives(collectives[-1], busy)
            own_stretches = stretches.get(process_id) if stretches else None
            if called := steps_from_calls(rows, own_stretches or []):
                steps.append(called)
            elif own_stretches is not None:
                steps += steps_in_stretches(rows, collectives[-1], idle, own_stretches)
            else:
                steps.append(find_steps(rows, collectives[-1], idle))
        return pa.concat_tables(collectives), pa.concat_tables(steps)


def _idle_in_collectives(collectives: pa.Table, busy: Intervals) -> Intervals | None:
    """None where it cannot be known: without operators, or without the collectives' true ends."""
    timed = collectives.filter(pc.equal(collectives["timing"], "backend"))
    if collectives.num_rows and not (len(busy) and timed.num_rows):
        return None
    timed = timed.select(["start_ns", "end_ns"]).drop_null()
    return Intervals(timed["start_ns"].to_numpy(), timed["end_ns"].to_numpy()).without(busy)
