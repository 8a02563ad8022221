"""Writes a GPU's plane. A line is a stream, or has what XProf derived from the streams."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import for_each_distinct
from ranktape.arrays.grouping import BoolArray
from ranktape.importers.capture.facts import whole_number
from ranktape.importers.capture.sink import Sink
from ranktape.importers.nsys.codes import MEMORY_KINDS
from ranktape.importers.xplane.operators import LaunchedOperators
from ranktape.importers.xplane.planes import Events, Line, Names
from ranktape.store import schema
from ranktape.util.kernel_names import short_name

_COUNTERS = "_counters_"
# As CUPTI's collector names copies, and as ROCm's does.
_DIRECTIONS = {
    "Host-to-Device": "H2D|HtoD|HostToDevice",
    "Device-to-Host": "D2H|DtoH|DeviceToHost",
    "Device-to-Device": "D2D|DtoD|DeviceToDevice",
    "Peer-to-Peer": "P2P|PtoP",
}
_MEMORIES = {kind.lower().replace(" ", "_"): kind for kind in MEMORY_KINDS}
_AXES = {"x": "", "y": r"\d+,", "z": r"\d+,\d+,"}
_NUMBER = r"(?P<value>\d{1,9})\b"  # some versions write garbage, which is mostly longer
_KERNEL_DETAILS = {
    "registers": r"regs:(?P<value>\d{1,3})\b",
    "static_shared_bytes": rf"(?:static_shared|shm|group_mem):{_NUMBER}",
    "dynamic_shared_bytes": rf"dynamic_shared:{_NUMBER}",
    **{
        f"{shape}_{axis}": f"{shape}:{before}{_NUMBER}"
        for shape in ("grid", "block")
        for axis, before in _AXES.items()
    },
}


class GpuWriter:
    def __init__(self, sink: Sink, operators: LaunchedOperators) -> None:
        self._sink, self._operators = sink, operators
        self.has_kernels = False
        self._described: set[int] = set()

    def write_plane(self, device: int, names: Names, batches: Iterable[Events]) -> None:
        for events in batches:
            self._write(device, events)
            if device not in self._described:
                self._described.add(device)
                self._sink.write(schema.DEVICES, [{"device": device, **_described(names)}])

    def _write(self, device: int, events: Events) -> None:
        stats, lines = events.stats, events.lines
        is_stream = events.by_line([line.name.startswith("Stream #") for line in lines])
        is_counter = events.by_line([line.name == _COUNTERS for line in lines])
        # Where the names were cut off, a stream's own name still lists what it ran.
        ran = np.where(events.is_unnamed, events.by_line(list(map(_only_work_of, lines))), "")
        is_kernel = stats.has("kernel_details") | (ran == "kernel")
        is_other = is_stream & ~is_kernel
        is_copy = is_other & (stats.has("memcpy_details") | (ran == "Memcpy"))
        is_other &= ~is_copy
        is_memset = is_other & (stats.has("Memset_details") | events.are_named("^Memset"))
        is_memset |= is_other & (ran == "Memset")
        is_graph = is_other & stats.has("cuda_graph_exec_id")
        # A file that is cut between its two tables has its events' names and not their stats'.
        if not stats.has("correlation_id").any():
            is_copy |= is_other & events.are_named("^(Memcpy|Copy(Host|Device)To)")
            is_kernel |= is_other & ~is_copy & ~is_memset & ~is_graph

        correlation_ids = stats.integers("correlation_id")
        self._operators.add(events, correlation_ids)
        common = {
            "start_ns": pa.array(events.starts),
            "end_ns": pa.array(events.ends),
            "context": _numbers(stats.texts("context_id"), _NUMBER),
            "stream": pa.array(
                events.by_line([it.id % (1 << 32) for it in lines]), mask=~is_stream
            ),
            "correlation_id": correlation_ids,
        }
        nodes = {"graph_node_id": stats.integers("cuda_graph_node_id")}

        def write(table: schema.Table, is_own: BoolArray, columns: dict[str, Any]) -> None:
            rows = pa.table(common | columns).filter(is_own)
            self._sink.write(
                table, {"device": device, **dict(zip(rows.column_names, rows.columns, strict=True))}
            )

        if is_kernel.any():
            self.has_kernels = True
            write(schema.KERNELS, is_kernel, _kernel_columns(events) | nodes)
        if (is_copy | is_memset).any():
            write(schema.MEMOPS, is_copy | is_memset, _memop_columns(events, is_copy) | nodes)
        if (is_range := ~(is_kernel | is_copy | is_memset | is_counter)).any():
            columns = {
                "name": events.names,
                "kind": pc.if_else(is_graph, "graph", "annotation"),
                "graph_id": stats.integers("cuda_graph_exec_id"),
            }
            write(schema.GPU_RANGES, is_range, columns)
        if is_counter.any():
            self._write_counters(device, events, is_counter)

    def _write_counters(self, device: int, events: Events, is_counter: BoolArray) -> None:
        readings = events.stats.listed(is_counter)
        values = pc.coalesce(readings["real"], readings["integer"].cast(pa.float64(), safe=False))
        rows = readings["event"].filter(values.is_valid()).to_numpy()
        columns = {
            "name": events.names.take(rows),
            "start_ns": events.starts[rows],
            "value": values.drop_null(),
            "device": device,
        }
        self._sink.write(schema.METRICS, columns)


def _only_work_of(line: Line) -> str:
    """From a name such as `Stream #14(Compute,MemcpyD2D)`. Kernels outnumber the rest."""
    if not line.name.startswith("Stream #"):
        return ""
    if "Compute" in line.name or "Kernel" in line.name:
        return "kernel"
    return next((kind for kind in ("Memcpy", "Memset") if kind in line.name), "kernel")


def _described(names: Names) -> dict[str, Any]:
    def number(name: str, below: int) -> int | None:
        return whole_number(names.own.integers(name)[0].as_py(), below)

    model, vendor = (names.own.texts(it)[0].as_py() for it in ("gpu_device_name", "device_vendor"))
    major, minor = (number(f"compute_cap_{part}", 1000) for part in ("major", "minor"))
    return {
        "name": (model or (f"{vendor} GPU" if vendor else ""))[:200] or None,
        "memory_bytes": number("memory_size", 1 << 62),
        "sm_count": number("core_count", 1 << 31),
        "compute_capability": None if major is None else f"{major}.{minor or 0}",
    }


def _found(texts: pa.DictionaryArray, pattern: str) -> pa.Array:
    """The pattern's group `value` in each of the dictionary's texts."""
    return pc.struct_field(pc.extract_regex(texts.dictionary, pattern), "value")


def _numbers(texts: pa.DictionaryArray, pattern: str) -> pa.Array:
    return _found(texts, pattern).cast(pa.int64()).take(texts.indices)


def _kernel_columns(events: Events) -> dict[str, Any]:
    details = events.stats.texts("kernel_details")
    return {
        "name": events.names,
        "short_name": for_each_distinct(events.names, _short_name),
        **{column: _numbers(details, pattern) for column, pattern in _KERNEL_DETAILS.items()},
    }


def _short_name(name: str) -> str:
    """ROCm names a kernel by its descriptor's symbol."""
    return short_name(name.removesuffix(".kd"))


def _memop_columns(events: Events, is_copy: BoolArray) -> dict[str, Any]:
    copies, memsets = (events.stats.texts(it) for it in ("memcpy_details", "Memset_details"))

    def memory(details: pa.DictionaryArray, key: str) -> pa.Array:
        kinds = for_each_distinct(
            _found(details, rf"{key}:(?P<value>\w+)").fill_null(""), _MEMORIES.get
        )
        return kinds.take(details.indices).cast(pa.string())

    ways = [events.are_named(pattern) for pattern in _DIRECTIONS.values()]
    places = np.select(ways, list(range(len(ways))), len(ways))
    directions = pa.array([*_DIRECTIONS, "Unknown"]).take(pa.array(places, mask=~is_copy))
    size = r"(?:size|num_bytes):(?P<value>\d{1,18})\b"
    return {
        "kind": pc.if_else(is_copy, "memcpy", "memset"),
        "name": pc.binary_join_element_wise("[CUDA memcpy ", directions, "]", "").fill_null(
            "[CUDA memset]"
        ),
        "direction": directions,
        "bytes": pc.coalesce(_numbers(copies, size), _numbers(memsets, size)),
        "source_memory": memory(copies, "kind_src"),
        "target_memory": pc.coalesce(memory(copies, "kind_dst"), memory(memsets, "kind")),
    }
