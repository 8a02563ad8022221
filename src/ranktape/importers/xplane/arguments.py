"""Gives events' stats the forms that our tables use."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import for_each_distinct, spread
from ranktape.arrays.grouping import BoolArray
from ranktape.importers.xplane.planes import Stats

_TENSOR = re.compile(r"(\w+)\[(\d{1,18}(?:,\d{1,18})*|)\]")
_DTYPES = {"float": "float32", "double": "float64", "half": "float16"}
_LONGEST_TEXT = 1000


def _tensors(inputs: str) -> list[re.Match[str] | None]:
    """From a text such as `(float[4,384];int32[])`."""
    return [_TENSOR.fullmatch(piece) for piece in inputs.strip("()").split(";")]


def shapes(inputs: str) -> str:
    sizes = [list(map(int, it[2].split(","))) if it and it[2] else [] for it in _tensors(inputs)]
    return json.dumps(sizes, separators=(",", ":"))


def dtypes(inputs: str) -> str:
    types = [_DTYPES.get(it[1], it[1]) if it else None for it in _tensors(inputs)]
    return json.dumps(types, separators=(",", ":"))


def _quoted(text: str) -> str:
    return json.dumps(text[:_LONGEST_TEXT])


def payloads(stats: Stats, is_wanted: BoolArray) -> pa.Array:
    """The stats of these events as JSON, less the profiler's own, which begin with `_`."""
    rows = stats.listed(is_wanted).combine_chunks().to_batches()
    if not rows:
        return pa.nulls(len(is_wanted), pa.string())
    [listed] = rows
    reals = pc.if_else(pc.is_finite(listed["real"]), listed["real"], None)
    values = pc.coalesce(
        listed["integer"].cast(pa.string()),
        reals.cast(pa.string()),
        for_each_distinct(listed["text"], _quoted).cast(pa.string()),
    )
    keys = for_each_distinct(listed["name"], _quoted).cast(pa.string())
    pairs = pc.binary_join_element_wise(keys, values, ":")
    is_kept = pc.invert(pc.starts_with(pairs, '"_')).fill_null(False)
    owners, counts = np.unique(listed["event"].filter(is_kept).to_numpy(), return_counts=True)
    offsets = np.append(0, np.cumsum(counts)).astype(np.int32)
    joined = pc.binary_join(pa.ListArray.from_arrays(offsets, pairs.filter(is_kept)), ",")
    return spread(pc.binary_join_element_wise("{", joined, "}", ""), owners, len(is_wanted))
