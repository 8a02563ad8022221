"""The slots of a batch of event chunks, of any number of tapes, as flat arrays."""

from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ranktape.arrays.columns import spread
from ranktape.arrays.intervals import Times
from ranktape.importers.tape.chunks import KIND_MASK, Chunk, Words
from ranktape.importers.tape.facts import Tape
from ranktape.importers.tape.labels import Indexes, Labels
from ranktape.runformat import tape_format as tf
from ranktape.runformat.tape_format import Kind, ValueType

Positions = NDArray[np.intp]  # indexes into the slots, in order


def is_one_of(*kinds: int) -> NDArray[np.bool_]:
    return np.isin(np.arange(KIND_MASK + 1), kinds)


_CAN_OWN_VALUES = ~is_one_of(Kind.LABEL, Kind.TIME, Kind.VALUE)


class Slots:
    def __init__(self, chunks: list[tuple[Tape, Chunk]]) -> None:
        # For each chunk:
        self.tapes = [tape for tape, _ in chunks]
        sizes = np.array([len(chunk.slots) for _, chunk in chunks])
        self.starts = np.cumsum(sizes) - sizes
        self.sequences = np.array([chunk.header.sequence for _, chunk in chunks], np.int64)
        self.process_ids = np.array([tape.process.process_id for tape in self.tapes], np.int64)

        slots = np.concatenate([chunk.slots for _, chunk in chunks])
        # Each header gives way to records that set the chunk's time base and clear its thread.
        for index in range(tf.HEADER_SLOTS):
            slots[self.starts + index] = (Kind.THREAD if index == 0 else Kind.TIME), 0
        opened = np.array([chunk.header.opened_ticks for _, chunk in chunks], np.uint64)
        slots[self.starts + tf.HEADER_SLOTS - 1, 1] = opened

        # For each slot:
        halves = slots.view("<u4")
        self.heads, self.uppers = halves[:, 0].copy(), halves[:, 1]
        self.words: Words = slots[:, 1]
        self.kinds = (self.heads & KIND_MASK).astype(np.uint8)
        self.chunk_of = np.repeat(np.arange(len(chunks), dtype=np.int32), sizes)
        # Ranges are nearly all of a busy tape, so the other kinds are sought among the rest.
        self._others = np.flatnonzero(self.kinds != Kind.RANGE)
        self._read_labels([chunk for _, chunk in chunks])

    def positions(self, kind: Kind) -> Positions:
        if kind == Kind.RANGE:
            return np.flatnonzero(self.kinds == kind)
        return self._others.compress(self.kinds[self._others] == kind)

    def others_where(self, is_wanted: NDArray[np.bool_]) -> Positions:
        """The records, other than ranges, of the kinds that a table of `is_one_of` picks."""
        return self._others.compress(is_wanted[self.kinds[self._others]])

    def of_chunks(self, values: NDArray[np.int64], positions: Positions) -> NDArray[np.int64]:
        """For each position, its chunk's item of `values`, which has shape (chunks,)."""
        return np.repeat(
            values, np.diff(positions.searchsorted(self.starts), append=len(positions))
        )

    def _read_labels(self, chunks: list[Chunk]) -> None:
        positions = self.positions(Kind.LABEL)
        # A heap ends where its chunk does, so offsets are counted back from there.
        shifts = np.cumsum([len(c.heap) for c in chunks]) - [c.header.size for c in chunks]
        starts = self.uppers[positions] + shifts[self.chunk_of[positions]]
        self.labels = Labels(b"".join(chunk.heap for chunk in chunks), starts)
        self._label_in_slot = np.zeros(len(self.kinds) + (1 << tf.SLOT_BITS), np.int32)
        self._label_in_slot[positions] = self.labels.numbers

    def label_at(self, positions: Positions, slots: NDArray[np.integer] | None = None) -> Indexes:
        slots = self.heads[positions] >> 6 if slots is None else slots
        within = (slots & ((1 << tf.SLOT_BITS) - 1)).astype(np.int64)
        labels: Indexes = self._label_in_slot.take(
            self.starts.take(self.chunk_of.take(positions)) + within
        )
        return labels

    def latest(self, kind: Kind, events: Positions) -> Times:
        """For each event, the word of the last record of that kind before it."""
        positions = self.positions(kind)
        events_between = np.diff(np.searchsorted(events, positions), append=len(events))
        return np.repeat(self.words[positions].astype(np.int64), events_between)

    def ticks_of(self, events: Positions) -> Times:
        ticks: Times = self.latest(Kind.TIME, events) + self.uppers[events]
        return ticks

    def tape_spans(self, events: Positions) -> list[tuple[Tape, slice]]:
        firsts = np.flatnonzero(np.diff(self.process_ids, prepend=-1))
        bounds = [*np.searchsorted(events, self.starts[firsts]).tolist(), len(events)]
        return [(self.tapes[chunk], slice(*bounds[i : i + 2])) for i, chunk in enumerate(firsts)]

    @cached_property
    def values(self) -> tuple[Positions, Positions, NDArray[np.uint32]]:
        """The position of each value, that of its event, and its type."""
        positions = owners = self.positions(Kind.VALUE)
        if len(positions):
            candidates = np.flatnonzero(_CAN_OWN_VALUES.take(self.kinds))
            owners = candidates[np.searchsorted(candidates, positions) - 1]
        return positions, owners, self.heads[positions] >> 20

    def values_of(self, value_type: ValueType, events: Positions) -> tuple[Positions, Positions]:
        """Where those events' values of a type are, and for each its index in `events`."""
        positions, owners, types = self.values
        chosen = np.flatnonzero(types == value_type)
        if not len(chosen) or not len(events):
            return chosen[:0], chosen[:0]
        rows = np.searchsorted(events, owners[chosen]).clip(max=len(events) - 1)
        belongs = events[rows] == owners[chosen]
        return positions[chosen][belongs], rows[belongs]

    def column_of(self, value_type: ValueType, events: Positions) -> pa.Array:
        positions, rows = self.values_of(value_type, events)
        return spread(pa.array(self.words[positions].astype(np.int64)), rows, len(events))

    def count_by_tape(self, positions: Positions) -> list[tuple[Tape, int]]:
        chunks, counts = np.unique(self.chunk_of[positions], return_counts=True)
        return [
            (self.tapes[chunk], int(count)) for chunk, count in zip(chunks, counts, strict=True)
        ]
