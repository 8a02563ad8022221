"""Writes a host's plane, whose lines are threads, as ranges."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays import nesting
from ranktape.arrays.columns import for_each_distinct
from ranktape.arrays.grouping import BoolArray, IntArray, runs_of
from ranktape.arrays.keys import key_of
from ranktape.importers.capture.sink import Sink
from ranktape.importers.nsys.codes import ID_MASK
from ranktape.importers.xplane import arguments
from ranktape.importers.xplane.kinds import COLLECTIVES, STORED, EventKind, kinds_of
from ranktape.importers.xplane.operators import LaunchedOperators, operator_names
from ranktape.importers.xplane.planes import Events, Line
from ranktape.store import schema

_KINDS, _DOMAINS = (
    pa.array([STORED[kind][column] for kind in EventKind], pa.string()).dictionary_encode()
    for column in (0, 1)
)
_STACKS = _KINDS.indices.to_numpy()  # by kind: ranges nest within their stored kind
_OF_THE_FRAMEWORK = (
    EventKind.RUNTIME,
    EventKind.FUNCTION,
    EventKind.TENSORFLOW_OPERATOR,
    EventKind.COMPILE,
)
# CUPTI's collector names any other call after the kernel that it launched.
_NAMED_CALL = r"^((cu|cuda|hip)[A-Z]\w*( \(.*)?$|Mem(cpy|set|ory)\w*$|Host(Unr|R)egister$)"
_NO_TEXT = pa.scalar(None, pa.string())
_THREAD_ID = re.compile(r"/-?\d+$")
_MAX_OPEN = 50_000
_LONGEST_NAME = 200


class HostWriter:
    """The profilers sort each line by start, so only the open ranges are held between batches."""

    def __init__(self, sink: Sink, operators: LaunchedOperators, has_kernels: bool) -> None:
        self._sink, self._operators, self._has_kernels = sink, operators, has_kernels
        self._tids: dict[int, int] = {}  # by the line's id
        self._lines: dict[int, Line] = {}  # by tid
        self._spare_tids = iter(range(ID_MASK, 0, -1))
        self._open = np.empty((4, 0), np.int64)  # tids, kinds, starts and ends
        self._written = 0

    def write(self, events: Events) -> None:
        tids, kinds = events.by_line(list(map(self._tid_of, events.lines))), kinds_of(events)
        is_call = kinds == EventKind.CUDA_CALL
        correlation_ids = pc.if_else(is_call, events.stats.integers("correlation_id"), None)
        # A launch for one of XLA's operators also gives a range for that operator.
        is_for_operator, operators = self._operators.of_launches(correlation_ids)
        ranges = np.array([tids, kinds, events.starts, events.ends])
        added = ranges[:, is_for_operator]
        added[1] = EventKind.XLA_OPERATOR
        ranges, depths, ids = self._nest(np.hstack((ranges, added)), tids[-1])

        own, others = slice(len(events)), slice(len(events), None)
        kinds = ranges[1, own]
        columns = _placed(ranges[:, own], depths[own], ids[own]) | _described(events, kinds)
        self._sink.write(schema.RANGES, columns | {"correlation_id": correlation_ids})
        columns = _placed(ranges[:, others], depths[others], ids[others])
        self._sink.write(schema.RANGES, columns | {"name": operators})
        self._write_memory(events)
        # On a GPU, the communication kernels are the collectives.
        if not self._has_kernels:
            self._write_collectives(events, tids, kinds, ids[own])

    def _tid_of(self, line: Line) -> int:
        """A line's id may be a 64-bit hash. Exports and JavaScript need fewer bits."""
        if line.id not in self._tids:
            tid = line.id & ID_MASK
            if tid in self._lines:
                tid = next(free for free in self._spare_tids if free not in self._lines)
            self._tids[line.id], self._lines[tid] = tid, line
        return self._tids[line.id]

    def name_threads(self) -> None:
        rows = [
            {"tid": tid, "name": _THREAD_ID.sub("", line.name[:_LONGEST_NAME])}
            for tid, line in self._lines.items()
            if line.name
        ]
        self._sink.write(schema.THREADS, rows)

    def _nest(self, new: IntArray, last_tid: int) -> tuple[IntArray, IntArray, IntArray]:
        """The ranges with their final kinds, and the depth and the id of each."""
        held = self._open.shape[1]
        tids, kinds, starts, ends = ranges = np.hstack((self._open, new))
        order = nesting.outer_first(starts, ends, np.arange(len(starts)), tids)
        is_inside = _lie_within(np.isin(kinds, _OF_THE_FRAMEWORK), order, tids, ends)
        kinds[is_inside & np.isin(kinds, (EventKind.ANNOTATION, EventKind.FUNCTION))] = (
            EventKind.RUNTIME
        )
        depths = nesting.open_depths(order, key_of(tids, _STACKS[kinds]), starts, ends)
        ids = self._written + 1 + nesting.positions(order[order >= held] - held)
        self._written += new.shape[1]
        last = order[tids[order] == last_tid]
        self._open = ranges[:, last[ends[last] > starts[last[-1]]][-_MAX_OPEN:]]
        return ranges[:, held:], depths[held:].astype(np.int64), ids

    def _write_memory(self, events: Events) -> None:
        """Each event of a GPU's allocator says how much of its pool is in use."""
        allocators = events.stats.texts("allocator_name")
        found = pc.extract_regex(allocators.dictionary, r"^GPU_(?P<device>\d{1,6})_bfc$")
        devices = pc.struct_field(found, "device").cast(pa.int32()).take(allocators.indices)
        if devices.null_count < len(devices):
            used = events.stats.integers("bytes_allocated")
            rows = pa.table({"device": devices, "start_ns": events.starts, "value": used})
            rows = rows.drop_null()
            columns = dict(zip(rows.column_names, rows.columns, strict=True))
            self._sink.write(schema.METRICS, columns | {"name": "Total Allocated", "unit": "bytes"})

    def _write_collectives(
        self, events: Events, tids: IntArray, kinds: IntArray, ids: IntArray
    ) -> None:
        is_of_xla = kinds == EventKind.XLA_COLLECTIVE
        rows = np.flatnonzero(is_of_xla | (kinds == EventKind.TENSORFLOW_COLLECTIVE))
        if not len(rows):
            return
        matches = [events.are_named(pattern)[rows] for pattern in COLLECTIVES.values()]
        groups = events.stats.integers("group_key").take(rows).cast(pa.string())
        columns = {
            "tid": tids[rows],
            "name": pa.array(list(COLLECTIVES)).take(np.argmax(matches, axis=0)),
            "group_name": pc.binary_join_element_wise("tensorflow:", groups, ""),
            "backend": pc.if_else(is_of_xla[rows], "xla", "tensorflow"),
            "start_ns": events.starts[rows],
            "enqueued_ns": events.starts[rows],
            "end_ns": np.maximum(events.starts, events.ends)[rows],
            "timing": "backend",
            "range_id": ids[rows],
        }
        self._sink.write(schema.COLLECTIVES, columns)


def _lie_within(is_outer: BoolArray, order: IntArray, tids: IntArray, ends: IntArray) -> BoolArray:
    """Whether each range is inside an outer one of its thread. `order` is `outer_first`."""
    inside = np.zeros(len(order), bool)
    for own in runs_of(tids[order]):
        rows = order[own]
        reach = np.maximum.accumulate(np.where(is_outer[rows], ends[rows], np.iinfo(np.int64).min))
        inside[rows[1:]] = reach[:-1] >= ends[rows[1:]]
    return inside


def _placed(ranges: IntArray, depths: IntArray, ids: IntArray) -> dict[str, Any]:
    tids, kinds, starts, ends = ranges
    is_call = kinds == EventKind.CUDA_CALL
    is_mark = (starts == ends) & (kinds >= EventKind.RUNTIME)
    return {
        "tid": tids,
        "kind": _KINDS.take(kinds),
        "domain": _DOMAINS.take(kinds),
        "start_ns": starts,
        "end_ns": ends,
        "style": pa.DictionaryArray.from_arrays(is_mark.astype(np.int32), ["pushpop", "mark"]),
        "depth": pa.array(depths, mask=is_call | is_mark),
        "range_id": pa.array(ids, mask=is_call),
    }


def _described(events: Events, kinds: IntArray) -> dict[str, Any]:
    is_step, is_call = kinds == EventKind.STEP, kinds == EventKind.CUDA_CALL
    is_function = events.are_named(r"^\$\S+:\d+ ")  # not a built-in one
    is_launch = is_call & ~events.are_named(_NAMED_CALL)
    bare = pc.replace_substring_regex(
        events.names.dictionary, r"^\$|^NVTX:| \(CudaGraph:\d+\)$", ""
    )
    names = pa.DictionaryArray.from_arrays(events.names.indices, bare)
    instructions = np.flatnonzero(kinds == EventKind.XLA_OPERATOR)
    names = _renamed(names, instructions, operator_names(events, instructions))
    names = _renamed(names, np.flatnonzero(is_launch), pa.repeat("LaunchKernel", is_launch.sum()))
    inputs = events.stats.texts("shape")
    inputs = inputs.take(_rows_of(kinds == EventKind.TENSORFLOW_OPERATOR))
    return {
        "name": names,
        "detail": pc.if_else(is_step, "step", pc.if_else(is_function, "function", _NO_TEXT)),
        "result": events.stats.integers("step_num").take(_rows_of(is_step)),
        "kernel": events.names.take(_rows_of(is_launch)),
        "shapes": for_each_distinct(inputs, arguments.shapes),
        "dtypes": for_each_distinct(inputs, arguments.dtypes),
        "payload": arguments.payloads(events.stats, is_step | (kinds == EventKind.ANNOTATION)),
    }


def _rows_of(is_kept: BoolArray) -> pa.Array:
    """Indices with which `take` leaves the other rows null."""
    return pa.array(np.arange(len(is_kept)), mask=~is_kept)


def _renamed(names: pa.DictionaryArray, rows: IntArray, new: pa.Array) -> pa.DictionaryArray:
    """A null in `new` changes nothing."""
    encoded, indices = new.drop_null().dictionary_encode(), names.indices.to_numpy().copy()
    rows = rows[new.is_valid().to_numpy(False)]
    indices[rows] = encoded.indices.to_numpy() + len(names.dictionary)
    texts = pa.concat_arrays([names.dictionary, encoded.dictionary]).dictionary_encode()
    return pa.DictionaryArray.from_arrays(texts.indices.take(indices), texts.dictionary)
