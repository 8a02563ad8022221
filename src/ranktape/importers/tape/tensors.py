"""Decodes the tensors' events in a batch of chunks."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.importers.tape.slots import Slots
from ranktape.runformat.tape_format import Kind, ValueType
from ranktape.store.schema import TENSORS, Table
from ranktape.store.schema.tensors import ACTIONS


def tensor_tables(slots: Slots) -> Iterator[tuple[Table, pa.Table]]:
    events = slots.positions(Kind.TENSOR)
    is_known = slots.heads[events] >> 20 < len(ACTIONS)
    for tape, count in slots.count_by_tape(events[~is_known]):
        tape.skipped_records += count
    if not len(events := events[is_known]):
        return
    times, labels = slots.ticks_of(events), slots.label_at(events)
    for tape, span in slots.tape_spans(events):
        times[span] = tape.clock.to_ns(times[span])
    actions = (slots.heads[events] >> 20).astype(np.int32)
    lines = slots.labels.field("name")
    lines = pc.if_else(pc.equal(lines, ""), None, lines).dictionary_encode()
    columns = {
        "process_id": slots.process_ids[slots.chunk_of[events]],
        "name": pa.DictionaryArray.from_arrays(actions, ACTIONS),
        "start_ns": times,
        "end_ns": times,
        "seq": slots.column_of(ValueType.SEQUENCE, events),
        "bytes": slots.column_of(ValueType.BYTES, events),
        "address": slots.words[events].astype(np.int64),
        "device": slots.labels.integers("category", labels).cast(pa.int32(), safe=False),
        "holder": slots.labels.names("kind", labels),
        "module": slots.labels.names("domain", labels),
        "line": lines.take(labels),
    }
    yield TENSORS, pa.table(columns, schema=TENSORS.arrow)
