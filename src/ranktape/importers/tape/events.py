"""Decodes the ranges, threads and problems in a batch of chunks into Arrow rows."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ranktape.arrays.columns import for_each_distinct, nulls, spread
from ranktape.arrays.intervals import Times
from ranktape.importers.tape.chunks import KIND_MASK
from ranktape.importers.tape.labels import Indexes
from ranktape.importers.tape.slots import Positions, Slots, is_one_of
from ranktape.runformat import tape_format as tf
from ranktape.runformat.tape_format import Kind, ValueType
from ranktape.store.arrow_types import NAME
from ranktape.store.schema import RANGES
from ranktape.util.kernel_names import demangled

# Values that only `collectives` needs, and the bookkeeping for ranges that end in another record.
_CARRIED_VALUES = {
    "backend_id": ValueType.BACKEND_ID,
    "seq": ValueType.SEQUENCE,
    "bytes": ValueType.BYTES,
    "peer": ValueType.PEER,
    "backend_id_before": ValueType.BACKEND_ID_BEFORE,
    "backend_id_after": ValueType.BACKEND_ID_AFTER,
}
_STORED_VALUES = {"correlation_id": ValueType.CORRELATION, "result": ValueType.RESULT}
_NOT_ON_TAPES = ("end_tid",)
STORED_COLUMNS = [name for name in RANGES.arrow.names if name not in _NOT_ON_TAPES]
ROW_SCHEMA = pa.schema(
    [*map(RANGES.arrow.field, STORED_COLUMNS), *((name, pa.int64()) for name in _CARRIED_VALUES)]
)

_LABEL_TEXTS = (
    "kind",
    "name",
    "domain",
    "detail",
    "shapes",
    "dtypes",
    "arguments",
    "category_name",
)
_STYLES = pa.array(["pushpop", "startend", "mark"])
_STYLE_OF_KIND = np.zeros(KIND_MASK + 1, np.int32)
_STYLE_OF_KIND[[Kind.START, Kind.END, Kind.MARK]] = 1, 1, 2
_NUMBER_MASK = (1 << 48) - 1


_IS_ROW = is_one_of(Kind.RANGE, Kind.START, Kind.END, Kind.MARK)
_IS_KNOWN = is_one_of(*(kind for kind in Kind if kind not in (Kind.FACT, Kind.CLOCK)))


class Batch:
    """The host's events among the slots."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._rows = np.flatnonzero(_IS_ROW.take(slots.kinds))

    def _values_of(self, value_type: ValueType) -> tuple[Positions, Positions]:
        return self._slots.values_of(value_type, self._rows)

    def _spread(self, rows: Positions, values: pa.Array) -> pa.Array:
        return spread(values, rows, len(self._rows))

    def _payloads(self) -> pa.Array:
        rows, texts = [], []
        for value_type, dtype in (
            (ValueType.UNSIGNED_PAYLOAD, np.uint64),
            (ValueType.SIGNED_PAYLOAD, np.int64),
            (ValueType.DOUBLE_PAYLOAD, np.float64),
            (ValueType.FLOAT_PAYLOAD, np.float32),
        ):
            positions, owners = self._values_of(value_type)
            bits = self._slots.words[positions].astype(f"u{np.dtype(dtype).itemsize}")
            text = pa.array(bits.view(dtype)).cast(pa.string())
            quoted = pc.binary_join_element_wise('"', text, '"', "")  # JSON has no inf or nan
            rows.append(owners)
            texts.append(pc.if_else(np.isfinite(bits.view(dtype)), text, quoted))
        positions, owners = self._values_of(ValueType.JSON_PAYLOAD)
        json = self._slots.labels.field("kind").take(
            self._slots.label_at(positions, self._slots.words[positions])
        )
        return self._spread(np.concatenate([*rows, owners]), pa.concat_arrays([*texts, json]))

    def rows(self) -> tuple[pa.Table, NDArray[np.bool_], Times]:
        """The rows; which are only pieces of a range; and each one's chunk sequence number.

        An END record is a piece with no start, and a range not ended in its chunk has no end.
        """
        at = self._rows
        kinds, words = self._slots.kinds.take(at), self._slots.words[at].view(np.int64)
        is_range, is_end = kinds == Kind.RANGE, kinds == Kind.END
        durations = words & tf.STILL_OPEN
        durations[~is_range] = 0
        is_open = (durations == tf.STILL_OPEN) | (kinds == Kind.START)
        durations[is_open] = 0
        start_ns = self._slots.ticks_of(at)
        end_ns = start_ns + durations
        for tape, span in self._slots.tape_spans(at):
            start_ns[span], end_ns[span] = (
                tape.clock.to_ns(start_ns[span]),
                tape.clock.to_ns(end_ns[span]),
            )
            last_seen_ns = int(end_ns[span].max(initial=0))
            tape.process.last_seen_ns = max(tape.process.last_seen_ns, last_seen_ns)

        sequences = self._slots.of_chunks(self._slots.sequences, at)
        first_ids = (self._slots.sequences << tf.SLOT_BITS) - self._slots.starts
        range_ids = self._slots.of_chunks(first_ids, at) + at
        range_ids[is_end] = words[is_end]
        positions, restated = self._values_of(ValueType.ORIGIN)
        range_ids[restated] = self._slots.words[positions].astype(np.int64)
        is_piece = is_open | is_end
        is_piece[restated] = True

        labels = self._slots.label_at(at)
        self._count_repairs(labels)
        positions, numbered = self._values_of(ValueType.AUTOGRAD)
        autograd = self._slots.words[positions]
        columns = {
            "process_id": self._slots.of_chunks(self._slots.process_ids, at),
            "tid": self._slots.latest(Kind.THREAD, at),
            "start_ns": pa.array(start_ns, mask=is_end),
            "end_ns": pa.array(end_ns, mask=is_open),
            "end_reason": nulls(len(at), NAME),
            "style": pa.DictionaryArray.from_arrays(
                _STYLE_OF_KIND.take(kinds), _STYLES, safe=False
            ),
            "depth": pa.array((self._slots.heads.take(at) >> 20).view(np.int32), mask=~is_range),
            "range_id": range_ids,
            "sequence_nr": self._spread(
                numbered, pa.array(autograd.astype(np.int64) & _NUMBER_MASK)
            ),
            "autograd_thread": self._spread(
                numbered, pa.array((autograd >> np.uint64(48)).astype(np.int32))
            ),
            "payload": self._payloads(),
            "end_payload": nulls(len(at), pa.string()),
        }
        for name in _LABEL_TEXTS:
            columns[name] = self._slots.labels.names(name, labels)
        for name in ("category", "color"):
            columns[name] = self._slots.labels.integers(name, labels)
        columns["kernel"] = symbols = self._slots.labels.names("kernel", labels)
        if len(symbols.dictionary):
            columns["kernel"] = for_each_distinct(symbols, demangled)
        for name, value_type in (_STORED_VALUES | _CARRIED_VALUES).items():
            columns[name] = self._slots.column_of(value_type, at)
        return pa.table(columns, schema=ROW_SCHEMA), is_piece, sequences

    def _count_repairs(self, labels: Indexes) -> None:
        for code, flags in (
            ("name_cut", self._slots.labels.cut),
            ("name_not_utf8", self._slots.labels.repaired),
        ):
            if flags.any():
                for tape, count in self._slots.count_by_tape(self._rows[flags[labels]]):
                    tape.problems[code] += count

    def count_problems(self) -> None:
        """Adds what the recorder dropped, and what this version cannot read, to each tape."""
        positions, _, types = self._slots.values
        unknown = (
            self._slots.others_where(~_IS_KNOWN),
            positions[~np.isin(types, list(ValueType))],
        )
        for tape, count in self._slots.count_by_tape(np.concatenate(unknown)):
            tape.skipped_records += count

        positions = self._slots.positions(Kind.PROBLEM)
        problems = pa.table(
            {
                "chunk": self._slots.chunk_of[positions],
                "code": self._slots.labels.field("name").take(self._slots.label_at(positions)),
                "count": self._slots.words[positions] & np.uint64(0xFFFFFFFF),
            }
        )
        if problems.num_rows:
            for row in (
                problems.group_by(["chunk", "code"]).aggregate([("count", "sum")]).to_pylist()
            ):
                self._slots.tapes[row["chunk"]].problems[row["code"]] += row["count_sum"]

    def threads(self) -> pa.Table:
        """Thread names in the order given; `named` marks those that came through NVTX."""
        at = self._slots.others_where(is_one_of(Kind.THREAD, Kind.THREAD_NAME))
        at = at[self._slots.words[at] != 0]
        return pa.table(
            {
                "process_id": self._slots.process_ids[self._slots.chunk_of[at]],
                "tid": self._slots.words[at].astype(np.int64),
                "name": self._slots.labels.field("name").take(self._slots.label_at(at)),
                "named": self._slots.kinds[at] == Kind.THREAD_NAME,
            }
        )
