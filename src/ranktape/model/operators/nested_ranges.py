"""One slice's ranges, nested, with what each lies in."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from ranktape.arrays import nesting
from ranktape.arrays.grouping import BoolArray, IntArray
from ranktape.arrays.keys import at, distinct, find, key_of
from ranktape.arrays.nesting import outer_first
from ranktape.model.operators.names import RangeLabel, Role, is_of_mxnet, read_label
from ranktape.model.operators.nodes import Nodes
from ranktape.model.operators.rank_processes import RankProcess
from ranktape.util.times import NEVER

_DEEPEST_PATH = 64


class NestedRanges:
    """Arrays have shape (ranges,). A *head* is an outermost operator, which owns what it holds."""

    def __init__(self, rows: pa.Table, workers: list[RankProcess]) -> None:
        encoded = rows["label"].combine_chunks().fill_null("nvtx ").dictionary_encode()
        labels = encoded.dictionary.to_pylist()
        in_mxnet = any(map(is_of_mxnet, labels))
        self.meanings = [read_label(label, in_mxnet) for label in labels]
        self.labels: IntArray = encoded.indices.to_numpy()
        self._table, self._rows = rows, np.arange(len(rows))
        self._workers = workers
        self._keep_in_order()

        self.processes, self.starts, self.ends = map(
            self.numbers, ("process_id", "start_ns", "end_ns")
        )
        self.threads = key_of(self.processes, self.numbers("tid"))
        self.roles = self.by_label(lambda meaning: meaning.role, np.int8)
        self.parents = nesting.parents_of(self.threads, self.ends)
        is_operator, is_container = self.roles == Role.OPERATOR, self.roles == Role.CONTAINER
        around = self.nearest_above(is_operator | is_container | (self.roles == Role.MODULE))
        self.is_head: BoolArray = is_container | (is_operator & ~at(is_operator, around, False))

    def _keep_in_order(self) -> None:
        roles = self.by_label(lambda meaning: meaning.role, np.int8)
        # emit_nvtx repeats what was recorded anyway, and an operator that never ended has no time.
        is_dropped = (roles == Role.IGNORED) | (
            self.by_label(lambda meaning: meaning.is_emitted, bool)
            & self.of_process(lambda process: process.has_operators)
        )
        is_dropped |= np.isin(roles, (Role.OPERATOR, Role.CONTAINER)) & (
            self.numbers("end_ns") == NEVER
        )
        self._rows = np.flatnonzero(~is_dropped)
        order = outer_first(*map(self.numbers, ("start_ns", "end_ns", "range_id")))
        known = np.array([process.process_id for process in self._workers], np.int64)
        places = find(known, self.numbers("process_id"))
        order = order[np.argsort(key_of(places, self.numbers("tid"))[order], kind="stable")]
        self._rows, self.process_places = self._rows[order], places[order]
        self.labels = self.labels[self._rows]

    def __len__(self) -> int:
        return len(self._rows)

    def numbers(self, column: str) -> IntArray:
        values: IntArray = self._table[column].to_numpy()[self._rows]
        return values

    def texts(self, column: str, rows: IntArray) -> pa.Array:
        """The column's values in those rows, and null for row -1."""
        places = pa.array(at(self._rows, rows, 0), mask=rows < 0)
        return self._table[column].take(places).combine_chunks()

    def has_text(self, column: str) -> BoolArray:
        flags: BoolArray = self._table[column].is_valid().to_numpy(False)[self._rows]
        return flags

    def names(self, rows: IntArray) -> pa.Array:
        known = pa.array([meaning.name or None for meaning in self.meanings], pa.string())
        return known.take(pa.array(at(self.labels, rows, 0), mask=rows < 0))

    def as_read(self, chosen: BoolArray) -> pa.Table:
        return self._table.take(self._rows[chosen])

    def by_label(self, of_meaning: Callable[[RangeLabel], Any], dtype: Any) -> Any:
        return np.array([of_meaning(meaning) for meaning in self.meanings], dtype)[self.labels]

    def of_process(self, is_so: Callable[[RankProcess], bool]) -> BoolArray:
        chosen = [process.process_id for process in self._workers if is_so(process)]
        return np.isin(self.numbers("process_id"), chosen)

    def nearest(self, is_wanted: BoolArray) -> IntArray:
        return nesting.nearest_at_or_above(self.parents, is_wanted)

    def nearest_above(self, is_wanted: BoolArray) -> IntArray:
        return nesting.nearest_above(self.parents, is_wanted)

    def paths(self, nodes: Nodes) -> tuple[IntArray, IntArray]:
        """For each row, the innermost range around it that adds to the path, and that path."""
        adds = self.by_label(
            lambda meaning: bool(meaning.path) and meaning.role != Role.OPERATOR, bool
        )
        # Our own range for an optimizer's step holds PyTorch's.
        updates = self.by_label(
            lambda meaning: hash(meaning.path) if meaning.is_update else 0, np.int64
        )
        adds &= (updates == 0) | (updates != at(updates, self.nearest_above(adds), 0))
        levels = nesting.levels_of(self.nearest_above(adds))
        adds &= levels < _DEEPEST_PATH
        scopes = self.nearest_above(adds)
        # A model has the same path wherever it is called from.
        is_module = self.roles == Role.MODULE
        outers = np.where(is_module & (self.nearest_above(is_module) < 0), -1, scopes)
        paths, adding = np.zeros(len(self) + 1, np.int64), np.flatnonzero(adds)
        for level in range(levels[adding].max(initial=-1) + 1):
            rows = adding[levels[adding] == level]
            outer_paths, labels = paths[outers[rows]], self.labels[rows]
            firsts, groups = distinct(key_of(outer_paths, labels))
            found = [
                nodes.path_number(outer_paths[first], self.meanings[labels[first]].path)
                for first in firsts
            ]
            paths[rows] = np.array(found, np.int64)[groups]
        return scopes, paths[scopes]
