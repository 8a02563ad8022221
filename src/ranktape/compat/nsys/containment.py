"""Which ranges contain which launches, and which other ranges. The results become tables.

With everything on a thread sorted by start, a range's candidates are one run of rows, so no pair
is tried in vain. SQL's joins on intervals take several times as long.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ranktape.arrays.columns import NEVER
from ranktape.arrays.keys import sum_by
from ranktape.arrays.nesting import IntArray, outer_first, positions
from ranktape.model.operators.forest import levels_of

_PAIRS_PER_BATCH = 500_000


def release_memory() -> None:
    """Arrow keeps what it has freed, which NumPy and DuckDB cannot then use."""
    pa.default_memory_pool().release_unused()


class Spans:
    """Rows with a `thread`, a `start_ns` and an `end_ns`, sorted by thread and then outer first."""

    def __init__(self, rows: pa.Table) -> None:
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        del rows
        threads, starts, ends = (
            columns.pop(it).to_numpy() for it in ("thread", "start_ns", "end_ns")
        )
        order = outer_first(starts, ends, columns["id"].to_numpy())
        order = order[np.argsort(threads[order], kind="stable")]
        self.starts: IntArray = starts[order]
        self.ends: IntArray = ends[order]
        self.columns = {
            column: columns.pop(column).combine_chunks().take(order) for column in list(columns)
        }
        threads = threads[order]
        bounds = [0, *(np.flatnonzero(threads[1:] != threads[:-1]) + 1), len(order)]
        pairs = itertools.pairwise(bounds if len(order) else [])
        self.threads = {threads[first]: slice(first, last) for first, last in pairs}
        release_memory()

    def __len__(self) -> int:
        return len(self.starts)

    def taken(self, rows: Any) -> dict[str, pa.Array]:
        return {name: column.take(rows) for name, column in self.columns.items()}


def _pairs(outer: Spans, inner: Spans) -> Iterator[tuple[IntArray, IntArray]]:
    """The rows of each range and of what it contains, in the order of the ranges."""
    firsts, counts = np.zeros(len(outer), np.int64), np.zeros(len(outer), np.int64)
    for thread, own in outer.threads.items():
        if others := inner.threads.get(thread):
            starts = inner.starts[others]
            if inner is outer:
                low = np.arange(1, len(starts) + 1)
            else:
                low = np.searchsorted(starts, outer.starts[own])
            counts[own] = np.searchsorted(starts, outer.ends[own], "right") - low
            firsts[own] = low + others.start
    totals = np.cumsum(counts)
    marks = np.arange(0, counts.sum(), _PAIRS_PER_BATCH)
    bounds = np.unique([*np.searchsorted(totals, marks, "right"), len(outer)])
    for first, last in itertools.pairwise(bounds):
        own_counts = counts[first:last]
        outers = np.repeat(np.arange(first, last), own_counts)
        skipped = np.cumsum(own_counts) - own_counts
        inners = np.arange(len(outers)) + np.repeat(firsts[first:last] - skipped, own_counts)
        fits = inner.ends[inners] <= outer.ends[outers]
        yield outers[fits], inners[fits]


class KernelsInRanges:
    """A row for each kernel and range around its launch, or for the kernel alone if it has none.

    DuckDB reads it as a stream, since deep ranges make many times more rows than there are kernels.
    """

    def __init__(self, ranges: Spans, kernels: Spans) -> None:
        self._ranges, self._kernels = ranges, kernels

    def _batch(self, ranges: pa.Array, kernels: IntArray) -> pa.RecordBatch:
        label = self._ranges.columns["label_key"].take(ranges)
        return pa.record_batch(
            {**self._kernels.taken(kernels), "range": ranges, "label_key": label}
        )

    def _batches(self) -> Iterator[pa.RecordBatch]:
        is_outside = np.ones(len(self._kernels), bool)
        for ranges, kernels in _pairs(self._ranges, self._kernels):
            is_outside[kernels] = False
            yield self._batch(pa.array(ranges), kernels)
        outside = np.flatnonzero(is_outside)
        yield self._batch(pa.nulls(len(outside), pa.int64()), outside)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        schema = self._batch(pa.nulls(0, pa.int64()), np.empty(0, np.int64)).schema
        return pa.RecordBatchReader.from_batches(schema, self._batches()).__arrow_c_stream__()


def innermost(ranges: Spans, launches: Spans) -> pa.Table:
    """Each launch, with the id of the range around it that began last."""
    latest = np.full(len(launches), -1)
    for outers, inners in _pairs(ranges, launches):
        np.maximum.at(latest, inners, outers)
    found = np.flatnonzero(latest >= 0)
    return pa.table({**launches.taken(found), "range_id": ranges.columns["id"].take(latest[found])})


def _parents(ranges: Spans) -> IntArray:
    """The row of the shortest range around each, or -1.

    Of two with the same times the first is the parent, where nsys would drop both.
    """
    backwards = np.argsort((ranges.ends - ranges.starts)[::-1], kind="stable")
    shortest_first = np.append(len(ranges) - 1 - backwards, -1)
    places, best = positions(shortest_first[:-1]), np.full(len(ranges), len(ranges))
    for outers, inners in _pairs(ranges, ranges):
        np.minimum.at(best, inners, places[outers])
    return np.take(shortest_first, best)


def family_tree(ranges: Spans, launches: Spans | None) -> pa.Table:
    """With `launches`, also each range as the GPU saw it. Then only children with work count."""
    parents, durations = _parents(ranges), ranges.ends - ranges.starts
    columns = {
        **ranges.columns,
        "start_ns": ranges.starts,
        "duration": durations,
        "parent_id": ranges.columns["id"].take(pa.array(parents, mask=parents < 0)),
        "level": levels_of(parents),
    }
    if launches is None:
        children, in_children = (sum_by(parents, it, len(parents)) for it in (1, durations))
        return pa.table({**columns, "children": children, "in_children": in_children})
    starts, ends = np.full(len(ranges), NEVER), np.full(len(ranges), -NEVER)
    operations = np.zeros(len(ranges), np.int64)
    gpu_starts, gpu_ends = (launches.columns[it].to_numpy() for it in ("gpu_start", "gpu_end"))
    for outers, inners in _pairs(ranges, launches):
        np.minimum.at(starts, outers, gpu_starts[inners])
        np.maximum.at(ends, outers, gpu_ends[inners])
        np.add.at(operations, outers, 1)
    columns |= {"gpu_start": starts, "gpu_end": ends, "operations": operations}
    return pa.table({**columns, "children": sum_by(parents, np.sign(operations), len(parents))})
