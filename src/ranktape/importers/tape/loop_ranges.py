"""Picks, out of all the ranges that stream past, the rows of the table `loop_ranges`."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.grouping import BoolArray
from ranktape.store.schema import LOOP_RANGES

_KEPT_KINDS = pa.array(
    [
        *("data", "backward", "optimizer", "gc", "collective", "backend"),
        *("step", "evaluation", "request"),
    ]
)
_COMPILED_REGION = "Torch-Compiled Region"


def _where(column: pa.ChunkedArray, test: Callable[[pa.Array], pa.Array]) -> BoolArray:
    """Tests a dictionary column's few values, not its many rows."""
    encoded = column.combine_chunks()
    passes = test(encoded.dictionary)
    if not pc.any(passes).as_py():
        return np.zeros(len(encoded), bool)
    answer: BoolArray = passes.take(encoded.indices).fill_null(False).to_numpy(False)
    return answer


def loop_ranges_of(rows: pa.Table) -> pa.Table:
    """`rows` are ranges as a tape's chunks are decoded, with all their values."""
    kinds, names = rows["kind"], rows["name"]
    if not rows.num_rows or not _where(kinds, lambda kind: pc.not_equal(kind, "nvtx")).any():
        return LOOP_RANGES.arrow.empty_table()
    is_call = _where(kinds, lambda kind: pc.equal(kind, "module"))
    is_call |= _where(kinds, lambda kind: pc.equal(kind, "op")) & _where(
        names, lambda name: pc.starts_with(name, _COMPILED_REGION)
    )
    is_call &= pc.equal(rows["depth"], 0).fill_null(False).to_numpy()
    is_kept = is_call | _where(kinds, lambda kind: pc.is_in(kind, _KEPT_KINDS))
    return rows.select(LOOP_RANGES.arrow.names).filter(is_kept).cast(LOOP_RANGES.arrow)


def step_sources(loop_ranges: pa.Table) -> dict[int, str]:
    """The most telling sign of training in each process, by which a rank's main one is chosen."""
    is_training = pc.or_(
        pc.not_equal(loop_ranges["kind"], "step"), pc.is_valid(loop_ranges["result"])
    )
    finished = loop_ranges.filter(pc.and_(pc.is_valid(loop_ranges["end_ns"]), is_training))
    counts: dict[int, Counter[str]] = {}
    groups = finished.group_by(["process_id", "kind", "domain"])
    for row in groups.aggregate([([], "count_all")]).to_pylist():
        kind = row["domain"] if row["kind"] == "step" else row["kind"]
        counts.setdefault(row["process_id"], Counter())[kind] += row["count_all"]
    return {owner: source for owner, kinds in counts.items() if (source := _source(kinds))}


def _source(kinds: Counter[str]) -> str | None:
    for framework in ("TensorFlow", "JAX"):
        if kinds[framework]:
            return framework.lower()
    if kinds["optimizer"]:
        return "optimizer"
    # One pass alone may be a first step that never finished.
    if kinds["backward"] > 1:
        return "backward"
    if kinds["request"]:
        return "request"
    if kinds["module"] + kinds["op"] > 1:
        return "data" if kinds["data"] > 1 else "forward"
    return None
