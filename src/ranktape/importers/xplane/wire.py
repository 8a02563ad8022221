"""Reads protocol buffers into arrays, a window at a time.

The protobuf library parses only whole messages, and gives an object for each event. Here one
message may be a gigabyte long, or cut off.
"""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ranktape.arrays.grouping import BoolArray, IntArray
from ranktape.importers.capture.files import Unreadable
from ranktape.util import limits

Bytes = NDArray[np.uint8]

VARINT, FIXED64, SIZED, FIXED32 = 0, 1, 2, 5
_FIXED_BYTES = {FIXED64: 8, FIXED32: 4}
_LONGEST_VARINT = 10
_PADDING = bytes(2 * _LONGEST_VARINT + 8)  # so a field's header can be read at any position
_FIRST_WINDOW_BYTES, WINDOW_BYTES = 1 << 12, 1 << 21
_WINDOW_COST = 5  # as many single fields take about as long


def tag(number: int, wire_type: int = SIZED) -> int:
    return number << 3 | wire_type


class Span(NamedTuple):
    start: int
    end: int


class Field(NamedTuple):
    tag: int
    value: int  # of a varint
    span: Span  # of any other content


@dataclass(frozen=True)
class Messages:
    """Small messages or strings, in the order of their places in `content`, which is padded."""

    content: Bytes
    starts: IntArray
    ends: IntArray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, selection: Any) -> "Messages":
        return Messages(self.content, self.starts[selection], self.ends[selection])

    def as_binary(self) -> pa.Array:
        """Each one and each gap is a value of one Arrow array, from which the former are taken."""
        if not len(self):
            return pa.array([], pa.binary())
        offsets = np.stack((self.starts, self.ends), axis=1).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.content)]
        pieces = pa.Array.from_buffers(pa.binary(), offsets.size - 1, buffers)
        return pieces.take(np.arange(0, offsets.size, 2))


class Run(NamedTuple):
    """Repeats of one field that follow one another."""

    tag: int
    messages: Messages


def joined(parts: Sequence[Messages]) -> Messages:
    if len(parts) == 1:
        return parts[0]
    none = np.empty(0, np.int64)
    shifts = np.cumsum([0, *(len(part.content) for part in parts)])[:-1]
    return Messages(
        np.concatenate([*(part.content for part in parts), np.frombuffer(_PADDING, np.uint8)]),
        np.concatenate([none, *(it.starts + by for it, by in zip(parts, shifts, strict=True))]),
        np.concatenate([none, *(it.ends + by for it, by in zip(parts, shifts, strict=True))]),
    )


class MessageFile:
    """Walks the large messages of a file. Damage ends the message that it is in, and no other."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.size = file.seek(0, os.SEEK_END)
        self.is_damaged = False
        self._cost = 0

    def read(self, span: Span) -> bytes:
        self._file.seek(span.start)
        return self._file.read(span.end - span.start)

    def text(self, span: Span) -> str:
        first = Span(span.start, min(span.end, span.start + limits.NAME_BYTES))
        return self.read(first).decode(errors="backslashreplace")

    def walk(self, message: Span, in_runs: Collection[int] = ()) -> Iterator[Field | Run]:
        """The message's fields. Those with the tags `in_runs` come many at a time, if whole."""
        position, window_bytes = message.start, _FIRST_WINDOW_BYTES
        while position < message.end:
            self._spend(1)
            if (field := self._field_at(position, message.end)) is None:
                self.is_damaged = True
                return
            length = field.span.end - position
            if field.span.end > message.end:
                self.is_damaged = True
                # Only the end of the file cuts a field short. Elsewhere its length is wrong.
                if message.end == self.size and field.tag not in in_runs:
                    yield field._replace(span=Span(field.span.start, message.end))
                return
            if field.tag in in_runs and length <= limits.XPLANE_EVENT_BYTES:
                self._spend(_WINDOW_COST)
                end = min(position + max(window_bytes, length), message.end)
                run = _run_in(self.read(Span(position, end)), field.tag)
                if not len(run):
                    self.is_damaged = True
                    return
                yield Run(field.tag, run)
                length = int(run.ends[-1])
                window_bytes = min(max(8 * length, _FIRST_WINDOW_BYTES), WINDOW_BYTES)
            else:
                yield field
            position += length

    def _spend(self, cost: int) -> None:
        self._cost += cost
        if self._cost > limits.XPLANE_FIELDS + self.size // 1000:
            raise Unreadable(
                "has more planes, lines and other parts than the limit. If it is not damaged, "
                "record fewer threads"
            )

    def _field_at(self, position: int, end: int) -> Field | None:
        header = self.read(Span(position, min(position + 2 * _LONGEST_VARINT, end)))
        if (first := _varint_at(header, 0)) is None or first[0] < tag(1, VARINT):
            return None
        key, used = first
        if length := _FIXED_BYTES.get(key & 7):
            return Field(key, 0, Span(position + used, position + used + length))
        if key & 7 not in (VARINT, SIZED) or (second := _varint_at(header, used)) is None:
            return None
        value, start = second[0], position + second[1]
        if key & 7 == SIZED:
            return Field(key, 0, Span(start, start + value))
        return Field(key, value - (value >> 63 << 64), Span(start, start))


def _varint_at(content: bytes, start: int) -> tuple[int, int] | None:
    value = 0
    for index, byte in enumerate(content[start : start + _LONGEST_VARINT]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value % (1 << 64), start + index + 1
    return None


def varints(content: Bytes, positions: IntArray) -> tuple[IntArray, IntArray]:
    """The varint at each position, as a signed number, and the position after it."""
    octets = content[positions]
    values, after = (octets & 127).astype(np.int64), positions + 1
    longer = np.flatnonzero(octets > 127)
    for shift in range(7, 7 * _LONGEST_VARINT, 7):
        if not len(longer):
            break
        octets = content[after[longer]]
        values[longer] |= (octets & 127).astype(np.int64) << shift
        after[longer] += 1
        longer = longer[octets > 127]
    return values, after


def _run_in(window: bytes, key: int) -> Messages:
    """The whole fields with this tag that follow one another from the window's start.

    Any byte that equals the tag may begin one, and would lead to the next. The true ones are those
    that the first leads to, and each round doubles how many of them are known.
    """
    content = np.frombuffer(window + _PADDING, np.uint8)
    places = np.flatnonzero(content == key)
    lengths, starts = varints(content, places + 1)
    is_whole = (lengths >= 0) & (lengths <= len(window) - starts)
    places, starts, ends = places[is_whole], starts[is_whole], (starts + lengths)[is_whole]
    if not len(places) or places[0]:
        return Messages(content, starts[:0], ends[:0])
    nowhere = len(places)
    index_at = np.full(len(window) + 1, nowhere, np.int32)
    index_at[places] = np.arange(nowhere, dtype=np.int32)
    jumps, chain = np.append(index_at[ends], nowhere), np.zeros(1, np.int64)
    while chain[-1] != nowhere:
        chain, jumps = np.append(chain, jumps[chain]), jumps[jumps]
    chain = chain[chain != nowhere]
    return Messages(content[: ends[chain[-1]] + len(_PADDING)], starts[chain], ends[chain])


class Fields:
    """The fields of many small messages: the first of each at once, then the second, and so on."""

    def __init__(self, messages: Messages) -> None:
        self._content, self._count = messages.content, len(messages)
        self.is_malformed: BoolArray = np.zeros(len(messages), bool)
        owners = np.flatnonzero(messages.ends > messages.starts)
        positions, ends = messages.starts[owners], messages.ends[owners]
        rounds = [(owners[:0],) * 4]
        while len(owners) and len(rounds) <= limits.XPLANE_EVENT_FIELDS:
            tags, starts = varints(self._content, positions)
            values, after = varints(self._content, starts)
            types = tags & 7
            is_sized = types == SIZED
            positions = after + values * is_sized
            is_sound = (tags >= tag(1, VARINT)) & (positions >= after)
            if len(rare := np.flatnonzero(~is_sized & (types != VARINT))):
                is_sound[rare] &= np.isin(types[rare], list(_FIXED_BYTES))
                positions[rare] = starts[rare] + np.where(types[rare] == FIXED64, 8, 4)
                octets = self._content[starts[rare, None] + np.arange(8)]
                values[rare] = octets.view("<i8")[:, 0]
            is_sound &= positions <= ends
            if not is_sound.all():
                self.is_malformed[owners[~is_sound]] = True
                tags[~is_sound] = 0
            rounds.append((owners, tags, values, after))
            going = np.flatnonzero(is_sound & (positions < ends))
            owners, positions, ends = owners[going], positions[going], ends[going]
        self.is_malformed[owners] = True
        self._owners, self._tags, self._values, self._starts = map(
            np.concatenate, zip(*rounds, strict=True)
        )

    def numbers(self, *tags: int) -> tuple[IntArray, BoolArray]:
        """Each message's number under any of the tags, or 0; and whether it has one."""
        values, has = np.zeros(self._count, np.int64), np.zeros(self._count, bool)
        for key in tags:
            rows = np.flatnonzero(self._tags == key)
            values[self._owners[rows]], has[self._owners[rows]] = self._values[rows], True
        return values, has

    def parts(self, key: int) -> tuple[IntArray, Messages]:
        """The strings or messages under a tag, in their order, each with its message's index."""
        rows = np.flatnonzero(self._tags == key)
        rows = rows[np.argsort(self._starts[rows], kind="stable")]
        starts = self._starts[rows]
        return self._owners[rows], Messages(self._content, starts, starts + self._values[rows])
