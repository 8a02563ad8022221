"""Decodes the sampled stacks in a batch of chunks."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import for_each_distinct
from ranktape.importers.tape.slots import Slots
from ranktape.runformat.tape_format import Kind
from ranktape.store.schema import SAMPLES, Table
from ranktape.util.kernel_names import demangled

_ROWS_PER_BATCH = 8192  # a stack is one slot on the tape, and kilobytes in a table


def stack_tables(slots: Slots) -> Iterator[tuple[Table, pa.Table]]:
    every = slots.positions(Kind.STACK)
    for first in range(0, len(every), _ROWS_PER_BATCH):
        events = every[first : first + _ROWS_PER_BATCH]
        times, labels = slots.words[events].astype(np.int64), slots.label_at(events)
        for tape, span in slots.tape_spans(events):
            times[span] = tape.clock.from_monotonic(times[span])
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
        }
        yield SAMPLES, pa.table(columns, schema=SAMPLES.arrow)
