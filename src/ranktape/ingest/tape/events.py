"""Decodes a batch of event chunks, of any number of tapes, into Arrow rows."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ranktape.ingest.tape.chunks import KIND_MASK, Chunk, Words
from ranktape.ingest.tape.clock import Times
from ranktape.ingest.tape.facts import Tape
from ranktape.ingest.tape.labels import Indexes, Labels
from ranktape.record import tape_format as tf
from ranktape.record.tape_format import Kind, ValueType
from ranktape.store.arrow_types import NAME
from ranktape.store.schema import RANGES

Positions = NDArray[np.intp]

# Values that only `collectives` needs, and the bookkeeping for ranges that end in another record.
_CARRIED_VALUES = {
    "backend_id": ValueType.BACKEND_ID,
    "seq": ValueType.SEQUENCE,
    "bytes": ValueType.BYTES,
    "peer": ValueType.PEER,
    "backend_id_before": ValueType.BACKEND_ID_BEFORE,
    "backend_id_after": ValueType.BACKEND_ID_AFTER,
}
_NOT_ON_TAPES = ("end_tid", "correlation_id", "result")
STORED_COLUMNS = [name for name in RANGES.arrow.names if name not in _NOT_ON_TAPES]
ROW_SCHEMA = pa.schema(
    [*map(RANGES.arrow.field, STORED_COLUMNS), *((name, pa.int64()) for name in _CARRIED_VALUES)]
)

_STYLES = pa.array(["pushpop", "startend", "mark"])
_STYLE_OF_KIND = np.zeros(KIND_MASK + 1, np.int32)
_STYLE_OF_KIND[[Kind.START, Kind.END, Kind.MARK]] = 1, 1, 2
_NUMBER_MASK = (1 << 48) - 1


def _is_one_of(*kinds: int) -> NDArray[np.bool_]:
    return np.isin(np.arange(KIND_MASK + 1), kinds)


_IS_ROW = _is_one_of(Kind.RANGE, Kind.START, Kind.END, Kind.MARK)
_IS_KNOWN = _is_one_of(*(kind for kind in Kind if kind not in (Kind.FACT, Kind.CLOCK)))
_CAN_OWN_VALUES = ~_is_one_of(Kind.LABEL, Kind.TIME, Kind.VALUE)


class Batch:
    """The slots of many chunks in one array. A position is an index into it."""

    def __init__(self, chunks: list[tuple[Tape, Chunk]]) -> None:
        self._tapes = [tape for tape, _ in chunks]
        self._sizes = np.array([len(chunk.slots) for _, chunk in chunks])
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._sequences = np.array([chunk.header.sequence for _, chunk in chunks], np.int64)
        self._process_ids = np.array([tape.process.process_id for tape in self._tapes], np.int64)
        slots = np.concatenate([chunk.slots for _, chunk in chunks])
        # Each header gives way to records that set the chunk's time base and clear its thread.
        for index in range(tf.HEADER_SLOTS):
            slots[self._starts + index] = (Kind.THREAD if index == 0 else Kind.TIME), 0
        opened = np.array([chunk.header.opened_ticks for _, chunk in chunks], np.uint64)
        slots[self._starts + tf.HEADER_SLOTS - 1, 1] = opened
        halves = slots.view("<u4")
        self._heads, self._uppers = halves[:, 0].copy(), halves[:, 1]
        self._words: Words = slots[:, 1]
        self._kinds = (self._heads & KIND_MASK).astype(np.uint8)
        self._chunk_of = np.repeat(np.arange(len(chunks), dtype=np.int32), self._sizes)
        self._read_labels([chunk for _, chunk in chunks])
        self._rows = np.flatnonzero(_IS_ROW[self._kinds])

    def _positions(self, kind: Kind) -> Positions:
        return np.flatnonzero(self._kinds == kind)

    def _read_labels(self, chunks: list[Chunk]) -> None:
        positions = self._positions(Kind.LABEL)
        # A heap ends where its chunk does, so offsets are counted back from there.
        shifts = np.cumsum([len(c.heap) for c in chunks]) - [c.header.size for c in chunks]
        starts = self._uppers[positions] + shifts[self._chunk_of[positions]]
        self._labels = Labels(b"".join(chunk.heap for chunk in chunks), starts)
        self._label_in_slot = np.zeros(len(self._kinds) + (1 << tf.SLOT_BITS), np.int32)
        self._label_in_slot[positions] = self._labels.numbers

    def _label_at(self, positions: Positions, slots: NDArray[np.integer] | None = None) -> Indexes:
        slots = self._heads[positions] >> 6 if slots is None else slots
        within = (slots & ((1 << tf.SLOT_BITS) - 1)).astype(np.int64)
        labels: Indexes = self._label_in_slot[self._starts[self._chunk_of[positions]] + within]
        return labels

    def _latest(self, kind: Kind) -> Times:
        """For each row, the word of the last record of that kind before it."""
        positions = self._positions(kind)
        rows_between = np.diff(np.searchsorted(self._rows, positions), append=len(self._rows))
        return np.repeat(self._words[positions].astype(np.int64), rows_between)

    def _tape_spans(self) -> list[tuple[Tape, slice]]:
        firsts = np.flatnonzero(np.diff(self._process_ids, prepend=-1))
        bounds = [*np.searchsorted(self._rows, self._starts[firsts]).tolist(), len(self._rows)]
        return [(self._tapes[chunk], slice(*bounds[i : i + 2])) for i, chunk in enumerate(firsts)]

    @cached_property
    def _values(self) -> tuple[Positions, Positions, NDArray[np.uint32]]:
        """The position, row and type of each value that belongs to a row."""
        positions = self._positions(Kind.VALUE)
        if len(positions):
            candidates = np.flatnonzero(_CAN_OWN_VALUES[self._kinds])
            owners = candidates[np.searchsorted(candidates, positions) - 1]
            of_rows = _IS_ROW[self._kinds[owners]]
            positions, rows = positions[of_rows], np.searchsorted(self._rows, owners[of_rows])
        else:
            rows = positions
        return positions, rows, self._heads[positions] >> 20

    def _values_of(self, value_type: ValueType) -> tuple[Positions, Positions]:
        positions, rows, types = self._values
        return positions[types == value_type], rows[types == value_type]

    def _spread(self, rows: Positions, values: pa.Array) -> pa.Array:
        """A column that is null except in `rows`."""
        if not len(rows):
            return pa.nulls(len(self._rows), values.type)
        indexes = np.full(len(self._rows), -1, np.int32)
        indexes[rows] = np.arange(len(rows), dtype=np.int32)
        return values.take(pa.array(indexes, mask=indexes < 0))

    def _payloads(self) -> pa.Array:
        rows, texts = [], []
        for value_type, dtype in (
            (ValueType.UNSIGNED_PAYLOAD, np.uint64),
            (ValueType.SIGNED_PAYLOAD, np.int64),
            (ValueType.DOUBLE_PAYLOAD, np.float64),
            (ValueType.FLOAT_PAYLOAD, np.float32),
        ):
            positions, owners = self._values_of(value_type)
            bits = self._words[positions].astype(f"u{np.dtype(dtype).itemsize}")
            text = pa.array(bits.view(dtype)).cast(pa.string())
            quoted = pc.binary_join_element_wise('"', text, '"', "")  # JSON has no inf or nan
            rows.append(owners)
            texts.append(pc.if_else(np.isfinite(bits.view(dtype)), text, quoted))
        positions, owners = self._values_of(ValueType.JSON_PAYLOAD)
        json = self._labels.field("kind").take(self._label_at(positions, self._words[positions]))
        return self._spread(np.concatenate([*rows, owners]), pa.concat_arrays([*texts, json]))

    def rows(self) -> tuple[pa.Table, NDArray[np.bool_], Times]:
        """The rows; which are only pieces of a range; and each one's chunk sequence number.

        An END record is a piece with no start, and a range not ended in its chunk has no end.
        """
        at = self._rows
        kinds, words, chunks = self._kinds[at], self._words[at].astype(np.int64), self._chunk_of[at]
        is_range, is_end = kinds == Kind.RANGE, kinds == Kind.END
        durations = np.where(is_range, words & tf.STILL_OPEN, 0)
        is_open = (durations == tf.STILL_OPEN) | (kinds == Kind.START)
        durations[is_open] = 0
        start_ns = self._latest(Kind.TIME) + self._uppers[at]
        end_ns = start_ns + durations
        for tape, span in self._tape_spans():
            start_ns[span], end_ns[span] = (
                tape.clock.to_ns(start_ns[span]),
                tape.clock.to_ns(end_ns[span]),
            )
            last_seen_ns = int(end_ns[span].max(initial=0))
            tape.process.last_seen_ns = max(tape.process.last_seen_ns, last_seen_ns)

        sequences = self._sequences[chunks]
        range_ids = np.where(is_end, words, (sequences << tf.SLOT_BITS) + at - self._starts[chunks])
        positions, restated = self._values_of(ValueType.ORIGIN)
        range_ids[restated] = self._words[positions].astype(np.int64)
        is_piece = is_open | is_end
        is_piece[restated] = True

        labels = self._label_at(at)
        self._count_repairs(labels)
        positions, numbered = self._values_of(ValueType.AUTOGRAD)
        autograd = self._words[positions]
        columns = {
            "process_id": self._process_ids[chunks],
            "tid": self._latest(Kind.THREAD),
            "start_ns": pa.array(start_ns, mask=is_end),
            "end_ns": pa.array(end_ns, mask=is_open),
            "end_reason": pa.nulls(len(at), NAME),
            "style": pa.DictionaryArray.from_arrays(_STYLE_OF_KIND[kinds], _STYLES, safe=False),
            "depth": pa.array((self._heads[at] >> 20).astype(np.int32), mask=~is_range),
            "range_id": range_ids,
            "sequence_nr": self._spread(
                numbered, pa.array(autograd.astype(np.int64) & _NUMBER_MASK)
            ),
            "autograd_thread": self._spread(
                numbered, pa.array((autograd >> np.uint64(48)).astype(np.int32))
            ),
            "payload": self._payloads(),
            "end_payload": pa.nulls(len(at), pa.string()),
        }
        for name in ("kind", "name", "domain", "detail", "shapes", "dtypes", "category_name"):
            columns[name] = self._labels.names(name, labels)
        for name in ("category", "color"):
            columns[name] = self._labels.integers(name, labels)
        for name, value_type in _CARRIED_VALUES.items():
            positions, rows = self._values_of(value_type)
            columns[name] = self._spread(rows, pa.array(self._words[positions].astype(np.int64)))
        return pa.table(columns, schema=ROW_SCHEMA), is_piece, sequences

    def _count_repairs(self, labels: Indexes) -> None:
        for code, flags in (
            ("name_cut", self._labels.cut),
            ("name_not_utf8", self._labels.repaired),
        ):
            if flags.any():
                for tape, count in self._count_by_tape(self._rows[flags[labels]]):
                    tape.problems[code] += count

    def _count_by_tape(self, positions: Positions) -> list[tuple[Tape, int]]:
        chunks, counts = np.unique(self._chunk_of[positions], return_counts=True)
        return [
            (self._tapes[chunk], int(count)) for chunk, count in zip(chunks, counts, strict=True)
        ]

    def count_problems(self) -> None:
        """Adds what the recorder dropped, and what this version cannot read, to each tape."""
        positions, _, types = self._values
        unknown = (
            np.flatnonzero(~_IS_KNOWN[self._kinds]),
            positions[~np.isin(types, list(ValueType))],
        )
        for tape, count in self._count_by_tape(np.concatenate(unknown)):
            tape.skipped_records += count

        positions = self._positions(Kind.PROBLEM)
        problems = pa.table(
            {
                "chunk": self._chunk_of[positions],
                "code": self._labels.field("name").take(self._label_at(positions)),
                "count": self._words[positions] & np.uint64(0xFFFFFFFF),
            }
        )
        if problems.num_rows:
            for row in (
                problems.group_by(["chunk", "code"]).aggregate([("count", "sum")]).to_pylist()
            ):
                self._tapes[row["chunk"]].problems[row["code"]] += row["count_sum"]

    def threads(self) -> pa.Table:
        """Thread names in the order given; `named` marks those that came through NVTX."""
        at = np.flatnonzero(
            _is_one_of(Kind.THREAD, Kind.THREAD_NAME)[self._kinds] & (self._words != 0)
        )
        return pa.table(
            {
                "process_id": self._process_ids[self._chunk_of[at]],
                "tid": self._words[at].astype(np.int64),
                "name": self._labels.field("name").take(self._label_at(at)),
                "named": self._kinds[at] == Kind.THREAD_NAME,
            }
        )
