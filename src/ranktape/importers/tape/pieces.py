"""Joins the pieces of ranges that did not end in the record that began them."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import replace_column
from ranktape.arrays.intervals import Times
from ranktape.importers.tape.events import ROW_SCHEMA
from ranktape.store.arrow_types import NAME

# Each batch has its own dictionaries, so rows that wait for another batch hold plain text.
PLAIN_SCHEMA = pa.schema(
    (field.name, pa.string() if field.type == NAME else field.type) for field in ROW_SCHEMA
)
_FROM_THE_END = {
    "end_ns": "end_ns",
    "end_payload": "payload",
    "result": "result",
    "backend_id_before": "backend_id_before",
    "backend_id_after": "backend_id_after",
}


class Pieces:
    """Pieces may come in any order: a range can end on a thread whose chunk lies earlier."""

    def __init__(self) -> None:
        self._waiting = PLAIN_SCHEMA.empty_table()
        self._last_seen: Times = np.empty(0, np.int64)  # the latest chunk that held each one

    def add(self, pieces: pa.Table, sequences: Times) -> pa.Table:
        """Returns the ranges that now have both ends."""
        table = pa.concat_tables([self._waiting, pieces.cast(PLAIN_SCHEMA)]).combine_chunks()
        if not table.num_rows:
            return table
        process_ids, range_ids = table["process_id"].to_numpy(), table["range_id"].to_numpy()
        order = np.lexsort((range_ids, process_ids))  # stable: an original precedes its copies
        is_new = (np.diff(process_ids[order]) != 0) | (np.diff(range_ids[order]) != 0)
        firsts = np.flatnonzero(np.concatenate(([True], is_new)))
        nowhere = table.num_rows

        def first_with(column: str) -> Times:
            present = pc.is_valid(table[column]).to_numpy()
            return np.minimum.reduceat(np.where(present[order], order, nowhere), firsts)

        starts, ends = first_with("start_ns"), first_with("end_ns")
        whole = (starts != nowhere) & (ends != nowhere)
        last_seen = np.maximum.reduceat(np.concatenate((self._last_seen, sequences))[order], firsts)
        self._waiting = table.take(np.minimum(starts, ends)[~whole])
        self._last_seen = last_seen[~whole]

        joined = table.take(starts[whole])
        for target, source in _FROM_THE_END.items():
            joined = replace_column(joined, target, table[source].take(ends[whole]))
        # Two cores' counters may differ by a few ticks.
        return replace_column(
            joined, "end_ns", pc.max_element_wise(joined["start_ns"], joined["end_ns"])
        )

    @property
    def waiting(self) -> pa.Table:
        """For `resume`."""
        return self._waiting.append_column("last_seen", [self._last_seen])

    def resume(self, waiting: pa.Table) -> None:
        self._waiting = pa.concat_tables([self._waiting, waiting.drop_columns("last_seen")])
        self._last_seen = np.concatenate((self._last_seen, waiting["last_seen"].to_numpy()))

    def never_ended(self) -> tuple[pa.Table, Times]:
        """With the sequence number of the last chunk in which each was open."""
        started = pc.is_valid(self._waiting["start_ns"]).to_numpy()
        return self._waiting.filter(started), self._last_seen[started]

    def never_started(self) -> pa.Table:
        return self._waiting.filter(pc.is_null(self._waiting["start_ns"]))
