"""Which ranges contain which launches, and which other ranges. The results become tables.

SQL's joins on intervals would take several times as long.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ranktape.arrays.columns import release_memory
from ranktape.arrays.grouping import IntArray
from ranktape.arrays.keys import sum_by
from ranktape.arrays.nesting import (
    ThreadRanges,
    contained_pairs,
    levels_of,
    outer_first,
    shortest_parents,
)
from ranktape.util.times import NEVER


class SortedSpans(ThreadRanges):
    """Rows with a `thread`, a `start_ns` and an `end_ns`, sorted by thread and then outer first."""

    def __init__(self, rows: pa.Table) -> None:
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        del rows
        threads, starts, ends = (
            columns.pop(name).to_numpy() for name in ("thread", "start_ns", "end_ns")
        )
        order = outer_first(starts, ends, columns["id"].to_numpy(), threads)
        super().__init__(threads[order], starts[order], ends[order])
        self.columns = {
            column: columns.pop(column).combine_chunks().take(order) for column in list(columns)
        }
        release_memory()

    def taken(self, rows: Any) -> dict[str, pa.Array]:
        return {name: column.take(rows) for name, column in self.columns.items()}


class KernelsInRanges:
    """A row for each kernel and range around its launch, or for the kernel alone if it has none.

    DuckDB reads it as a stream, since deep ranges make many times more rows than there are kernels.
    """

    def __init__(self, ranges: SortedSpans, kernels: SortedSpans) -> None:
        self._ranges, self._kernels = ranges, kernels

    def _batch(self, ranges: pa.Array, kernels: IntArray) -> pa.RecordBatch:
        label = self._ranges.columns["label_key"].take(ranges)
        return pa.record_batch(
            {**self._kernels.taken(kernels), "range": ranges, "label_key": label}
        )

    def _batches(self) -> Iterator[pa.RecordBatch]:
        is_outside = np.ones(len(self._kernels), bool)
        for ranges, kernels in contained_pairs(self._ranges, self._kernels):
            is_outside[kernels] = False
            yield self._batch(pa.array(ranges), kernels)
        outside = np.flatnonzero(is_outside)
        yield self._batch(pa.nulls(len(outside), pa.int64()), outside)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        schema = self._batch(pa.nulls(0, pa.int64()), np.empty(0, np.int64)).schema
        return pa.RecordBatchReader.from_batches(schema, self._batches()).__arrow_c_stream__()


def innermost(ranges: SortedSpans, launches: SortedSpans) -> pa.Table:
    """Each launch, with the id of the range around it that began last."""
    latest = np.full(len(launches), -1)
    for outers, inners in contained_pairs(ranges, launches):
        np.maximum.at(latest, inners, outers)
    found = np.flatnonzero(latest >= 0)
    return pa.table({**launches.taken(found), "range_id": ranges.columns["id"].take(latest[found])})


def family_tree(ranges: SortedSpans, launches: SortedSpans | None) -> pa.Table:
    """Each range's parent. With `launches`, its GPU span too; only children with work count."""
    parents, durations = shortest_parents(ranges), ranges.ends - ranges.starts
    columns = {
        **ranges.columns,
        "start_ns": ranges.starts,
        "duration": durations,
        "parent_id": ranges.columns["id"].take(pa.array(parents, mask=parents < 0)),
        "level": levels_of(parents),
    }
    if launches is None:
        children, in_children = (sum_by(parents, values, len(parents)) for values in (1, durations))
        return pa.table({**columns, "children": children, "in_children": in_children})
    starts, ends = np.full(len(ranges), NEVER), np.full(len(ranges), -NEVER)
    operations = np.zeros(len(ranges), np.int64)
    gpu_starts, gpu_ends = (launches.columns[name].to_numpy() for name in ("gpu_start", "gpu_end"))
    for outers, inners in contained_pairs(ranges, launches):
        np.minimum.at(starts, outers, gpu_starts[inners])
        np.maximum.at(ends, outers, gpu_ends[inners])
        np.add.at(operations, outers, 1)
    columns |= {"gpu_start": starts, "gpu_end": ends, "operations": operations}
    return pa.table({**columns, "children": sum_by(parents, np.sign(operations), len(parents))})
