"""Decodes the sampled stacks and the context switches in a batch of chunks."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ranktape.arrays.columns import for_each_distinct
from ranktape.arrays.intervals import Stretch, Times
from ranktape.importers.tape.slots import Positions, Slots
from ranktape.runformat.tape_format import Kind
from ranktape.store.schema import CONTEXT_SWITCHES, SAMPLES, Table
from ranktape.util.kernel_names import demangled

_ROWS_PER_BATCH = 8192  # a stack is one slot on the tape, and kilobytes in a table


def stack_tables(slots: Slots) -> Iterator[tuple[Table, pa.Table]]:
    every = slots.positions(Kind.STACK)
    if not len(every):
        return
    is_switch = pc.equal(slots.labels.field("kind"), "switch").to_numpy(False)[
        slots.label_at(every)
    ]
    if is_switch.any():
        yield CONTEXT_SWITCHES, _switches(slots, every[is_switch])
    every = every[~is_switch]
    for first in range(0, len(every), _ROWS_PER_BATCH):
        events = every[first : first + _ROWS_PER_BATCH]
        times, labels = slots.words[events].astype(np.int64), slots.label_at(events)
        is_inside = np.ones(len(events), bool)
        for tape, span in slots.tape_spans(events):
            times[span] = tape.clock.from_monotonic(times[span])
            if tape.windows.edges and tape.process.samples is None:
                is_inside[span] = _within(times[span], tape.windows.stretches())
        distinct, of_event = np.unique(labels, return_inverse=True)
        lines = pc.split_pattern(slots.labels.field("name").take(distinct), "\n")
        frames = for_each_distinct(lines.values, demangled)
        tids = slots.uppers[events].astype(np.int64)
        columns = {
            "process_id": slots.process_ids[slots.chunk_of[events]],
            "tid": pa.array(tids, mask=tids == 0),
            "name": frames.take(pc.subtract(lines.offsets[1:], 1)).take(of_event),
            "start_ns": times,
            "end_ns": times,
            "stack": pa.ListArray.from_arrays(lines.offsets, frames.dictionary_decode()).take(
                of_event
            ),
            "kind": slots.labels.names("kind", labels),
            "sampled_pid": slots.labels.integers("category", labels),
            "outside_window": pa.array(~is_inside, mask=is_inside),
        }
        yield SAMPLES, pa.table(columns, schema=SAMPLES.arrow)


def _switches(slots: Slots, events: Positions) -> pa.Table:
    times, labels = slots.words[events].astype(np.int64), slots.label_at(events)
    for tape, span in slots.tape_spans(events):
        times[span] = tape.clock.from_monotonic(times[span])
    columns = {
        "process_id": slots.process_ids[slots.chunk_of[events]],
        "tid": slots.uppers[events].astype(np.int64),
        "name": slots.labels.names("name", labels),
        "start_ns": times,
        "end_ns": times,
        "cpu": slots.labels.integers("domain", labels).cast(pa.int32(), safe=False),
        "sampled_pid": slots.labels.integers("category", labels),
    }
    return pa.table(columns, schema=CONTEXT_SWITCHES.arrow)


def _within(times: Times, windows: list[Stretch]) -> NDArray[np.bool_]:
    edges = [edge for window in windows for edge in (window.start_ns, window.end_ns)]
    is_within: NDArray[np.bool_] = np.searchsorted(np.array(edges, np.int64), times) % 2 == 1
    return is_within
