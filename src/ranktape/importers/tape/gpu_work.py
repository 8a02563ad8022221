"""Decodes the GPU's records and the sampled metrics in a batch of chunks."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import for_each_distinct
from ranktape.importers.nsys.codes import COPY_KINDS, MEMORY_KINDS, SYNC_KINDS
from ranktape.importers.tape.deferred import DEFERRED
from ranktape.importers.tape.events import STORED_COLUMNS
from ranktape.importers.tape.labels import Indexes
from ranktape.importers.tape.slots import Positions, Slots
from ranktape.runformat.tape_format import SLOT_BITS, Kind, ValueType
from ranktape.store import schema
from ranktape.store.schema import Table
from ranktape.util.kernel_names import demangled, short_name

Columns = dict[str, pa.Array]

_NONE = 0xFFFFFFFF
CUPTI_MEMORY_KINDS = (MEMORY_KINDS[-1], *MEMORY_KINDS[:-1])  # its "unknown" comes first
OPERATIONS = ("unknown", "allocate", "free")
_PLACE = ("device", "context", "stream")
# What follows the place in each kind's numbers.
_AFTER_PLACE = {
    "kernel": (
        *(f"{size}_{axis}" for size in ("grid", "block") for axis in "xyz"),
        *("registers", "static_shared_bytes", "dynamic_shared_bytes", "local_bytes"),
    ),
    "memcpy": ("direction", "source_memory", "target_memory", "source_device", "target_device"),
    "memset": ("target_memory", "value"),
    "sync": ("type",),
    "graph": ("graph_id",),
    "allocation": ("memory", "operation"),
}
_NUMBERS = {kind: (*_PLACE, *names) for kind, names in _AFTER_PLACE.items()} | {
    "call": ("tid", "result", "is_driver", "is_launch")
}


def gpu_tables(slots: Slots) -> Iterator[tuple[Table, pa.Table]]:
    if len(samples := slots.positions(Kind.SAMPLE)):
        yield _filled(schema.METRICS, _metrics(slots, samples))
    events = slots.positions(Kind.GPU)
    if not len(events):
        return
    ends, rows = slots.values_of(ValueType.GPU_END, events)
    events, numbers = events[rows], slots.label_at(ends)
    kinds = pc.index_in(slots.labels.field("kind"), pa.array(list(_NUMBERS)))
    kind_of_event = kinds.fill_null(-1).to_numpy()[numbers]
    for tape, count in slots.count_by_tape(events[kind_of_event < 0]):
        tape.skipped_records += count
    for index, kind in enumerate(_NUMBERS):
        if (chosen := kind_of_event == index).any():
            columns = _common(slots, events[chosen], ends[chosen])
            columns |= _numbers(slots, kind, numbers[chosen])
            if kind == "call":
                yield _calls(slots, events[chosen], columns)
            else:
                yield _filled(*_particular(slots, kind, events[chosen], columns))


def _filled(table: Table, columns: Columns) -> tuple[Table, pa.Table]:
    count = len(columns["process_id"])
    arrays = [
        columns[it.name].cast(it.type) if it.name in columns else pa.nulls(count, it.type)
        for it in table.arrow
    ]
    return table, pa.Table.from_arrays(arrays, schema=table.arrow)


def _common(slots: Slots, events: Positions, ends: Positions) -> Columns:
    start_ns, end_ns = slots.words[events].astype(np.int64), slots.words[ends].astype(np.int64)
    untimed = (start_ns <= 0) | ((end_ns != 0) & (end_ns < start_ns))
    for tape, count in slots.count_by_tape(events[untimed]):
        tape.problems["gpu_times_missing"] += count
    invalid = untimed | (end_ns == 0)
    for tape, span in slots.tape_spans(events):
        start_ns[span] = tape.clock.from_monotonic(start_ns[span])
        end_ns[span] = tape.clock.from_monotonic(end_ns[span])
    correlation = (slots.heads[events] >> 20).astype(np.int64) << 32 | slots.uppers[events]
    return {
        "process_id": pa.array(slots.process_ids[slots.chunk_of[events]]),
        "start_ns": pa.array(start_ns, mask=untimed),
        "end_ns": pa.array(end_ns, mask=invalid),
        "correlation_id": pa.array(correlation, mask=correlation == 0),
        "bytes": slots.column_of(ValueType.BYTES, events),
        "graph_node_id": slots.column_of(ValueType.GRAPH_NODE, events),
    }


def _numbers(slots: Slots, kind: str, labels: Indexes) -> Columns:
    """Each distinct label is parsed once."""
    names = _NUMBERS[kind]
    distinct, of_event = np.unique(labels, return_inverse=True)
    texts = slots.labels.field("name").take(distinct)
    parts = pc.split_pattern(pc.binary_join_element_wise(texts, "," * len(names), ""), ",")
    columns = {}
    for index, name in enumerate(names):
        text = pc.list_element(parts, index)
        numbers = pc.if_else(pc.match_substring_regex(text, r"^\d{1,10}$"), text, None)
        numbers = numbers.cast(pa.int64())
        if name.endswith("device"):
            numbers = pc.if_else(pc.less(numbers, 1 << 31), numbers, None)
        elif name == "stream":
            numbers = _unless_none(numbers)
        columns[name] = numbers.take(of_event)
    return columns


def _unless_none(numbers: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(numbers, _NONE), None, numbers)


def _named(numbers: pa.Array, names: Sequence[str], form: str = "{}") -> pa.Array:
    """The first name stands for "unknown"."""
    known = pc.if_else(pc.less(numbers, len(names)), numbers, 0).fill_null(0)
    return pa.DictionaryArray.from_arrays(known.cast(pa.int32()), list(map(form.format, names)))


def _constant(text: str, count: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(np.zeros(count, np.int32), [text])


def _symbols(slots: Slots, events: Positions) -> pa.Array:
    distinct, of_event = np.unique(slots.label_at(events), return_inverse=True)
    return slots.labels.field("name").take(distinct).dictionary_encode().take(of_event)


def _calls(slots: Slots, events: Positions, columns: Columns) -> tuple[Table, pa.Table]:
    """CUDA calls that came as activity records, in the form of those that came from callbacks."""
    count, chunks, symbols = len(events), slots.chunk_of[events], _symbols(slots, events)
    is_launch = pc.equal(columns["is_launch"], 1)
    more = {
        "kind": _constant("cuda_api", count),
        "name": for_each_distinct(symbols, lambda it: re.sub(r"_v\d{4}$", "", it)),
        "detail": symbols,
        "domain": _named(columns["is_driver"], ("runtime", "driver")),
        "style": _constant("pushpop", count),
        "depth": pa.array(np.zeros(count, np.int32)),
        "range_id": pa.array(
            (slots.sequences[chunks] << SLOT_BITS) + events - slots.starts[chunks]
        ),
        "category_name": pc.if_else(is_launch, "launch", None).dictionary_encode(),
    }
    # A forced flush may take a call before it returns, which is no sign that it never did.
    is_cut = pc.and_(pc.is_valid(columns["start_ns"]), pc.is_null(columns["end_ns"]))
    for tape, cut in slots.count_by_tape(events[is_cut.to_numpy(zero_copy_only=False)]):
        tape.problems["gpu_times_missing"] += cut
    table, rows = _filled(DEFERRED[schema.RANGES.name], columns | more)
    return table, rows.select(STORED_COLUMNS).filter(pc.is_valid(rows["end_ns"]))


def _particular(
    slots: Slots, kind: str, events: Positions, columns: Columns
) -> tuple[Table, Columns]:
    for name in {"source_memory", "target_memory", "memory"} & columns.keys():
        columns[name] = _named(columns[name], CUPTI_MEMORY_KINDS)
    columns["kind"] = _constant(kind, len(events))
    if kind == "kernel":
        symbols = _symbols(slots, events)
        names = for_each_distinct(symbols, demangled)
        more = {
            "name": names,
            "short_name": for_each_distinct(names, short_name),
            "mangled_name": symbols,
        }
        return schema.KERNELS, columns | more
    if kind == "memcpy":
        return schema.MEMOPS, columns | {
            "name": _named(columns["direction"], COPY_KINDS, "[CUDA memcpy {}]"),
            "direction": _named(columns["direction"], COPY_KINDS),
        }
    if kind == "memset":
        return schema.MEMOPS, columns | {"name": _constant("[CUDA memset]", len(events))}
    if kind == "graph":
        names = pc.binary_join_element_wise("Graph", columns["graph_id"].cast(pa.string()), " ")
        return schema.GPU_RANGES, columns | {"name": names.dictionary_encode()}
    handles = slots.column_of(ValueType.HANDLE, events)
    if kind == "sync":
        more = {"name": _named(columns["type"], SYNC_KINDS), "event_id": _unless_none(handles)}
        return schema.GPU_RANGES, columns | more
    more = {"name": _named(columns["operation"], OPERATIONS), "address": handles}
    return schema.ALLOCATIONS, columns | more


def _metrics(slots: Slots, events: Positions) -> Columns:
    """A metric's label has its device in the place of a domain, and its unit as the detail."""
    times, labels = slots.ticks_of(events), slots.label_at(events)
    for tape, span in slots.tape_spans(events):
        times[span] = tape.clock.to_ns(times[span])
    return {
        "process_id": pa.array(slots.process_ids[slots.chunk_of[events]]),
        "name": slots.labels.names("name", labels),
        "start_ns": pa.array(times),
        "end_ns": pa.array(times),
        "value": pa.array(slots.words[events].view(np.float64)),
        "sampled_pid": slots.labels.integers("category", labels),
        "phase": slots.labels.names("category_name", labels),
        "unit": slots.labels.names("detail", labels),
        "device": slots.labels.integers("domain", labels).cast(pa.int32(), safe=False),
    }
