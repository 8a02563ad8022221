"""The parts of an XPlane file, by the field numbers of TSL's `xplane.proto`.

A file has planes, a plane has lines, and a line has events with *stats*, which are their arguments.
The names of events and of stats stand in two tables, after all of their plane's lines.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import as_utf8, spread
from ranktape.arrays.grouping import BoolArray, IntArray
from ranktape.arrays.keys import at
from ranktape.importers.capture.files import Unreadable
from ranktape.importers.xplane import wire
from ranktape.importers.xplane.wire import FIXED64, VARINT, Fields, Messages, Run, Span, tag
from ranktape.util import limits

_SPACE_PLANE, _SPACE_ERROR, _SPACE_WARNING, _SPACE_HOST = map(tag, (1, 2, 3, 4))
_ID, _NAME = tag(1, VARINT), tag(2)  # in a plane, a line, and either table's entry
_PLANE_LINE, _PLANE_EVENT_NAME, _PLANE_STAT_NAME, _PLANE_STAT = map(tag, (3, 4, 5, 6))
_LINE_TIME, _LINE_EVENT, _LINE_DISPLAY_NAME = tag(3, VARINT), tag(4), tag(11)
_EVENT_OFFSET, _EVENT_DURATION, _EVENT_COUNT = (tag(number, VARINT) for number in (2, 3, 5))
_EVENT_STAT, _MAP_VALUE = tag(4), tag(2)
_STAT_REAL, _STAT_TEXT, _STAT_REFERENCE = tag(2, FIXED64), tag(5), tag(7, VARINT)
_STAT_INTEGERS = tag(3, VARINT), tag(4, VARINT)
_TABLES = _PLANE_EVENT_NAME, _PLANE_STAT_NAME, _PLANE_STAT

_MAX_REMARKS = 20
_LARGEST_TIME = 1 << 61  # so that a sum of three fits


@dataclass
class Plane:
    span: Span
    name: str = ""
    lines: list[Span] = field(default_factory=list)


@dataclass
class Space:
    planes: list[Plane] = field(default_factory=list)
    hosts: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Line:
    id: int = 0
    name: str = ""
    start_ns: int = 0


def outline(file: wire.MessageFile) -> Space:
    """Reads no event."""
    space = Space()
    texts = {_SPACE_HOST: space.hosts, _SPACE_ERROR: space.errors, _SPACE_WARNING: space.warnings}
    for part in file.walk(Span(0, file.size)):
        assert not isinstance(part, Run)
        if part.tag == _SPACE_PLANE:
            if len(space.planes) >= limits.XPLANE_PLANES:
                raise Unreadable(
                    f"has more planes than the limit of {limits.XPLANE_PLANES:,}. "
                    "If it is a copy, copy it again"
                )
            space.planes.append(_outline_plane(file, part.span))
        elif part.tag in texts and len(texts[part.tag]) < _MAX_REMARKS:
            texts[part.tag].append(file.text(part.span))
    return space


def _outline_plane(file: wire.MessageFile, span: Span) -> Plane:
    plane = Plane(span)
    for part in file.walk(span, _TABLES):
        if isinstance(part, Run):
            continue
        if part.tag == _NAME:
            plane.name = file.text(part.span)
        elif part.tag == _PLANE_LINE:
            plane.lines.append(part.span)
    return plane


class NameTable:
    """One of a plane's two tables. Row -1 stands for an id that it lacks."""

    def __init__(self, entries: list[Messages]) -> None:
        ids, names = [np.empty(0, np.int64)], [pa.array([], pa.binary())]
        for run in entries:
            entry = Fields(run)
            owners, values = entry.parts(_MAP_VALUE)
            named, texts = Fields(values).parts(_NAME)
            ids.append(entry.numbers(_ID)[0][owners])
            names.append(spread(texts.as_binary(), named, len(values)).fill_null(b""))
        self._ids = np.concatenate(ids)
        self._order = np.argsort(self._ids, kind="stable")
        self._sorted_ids = self._ids[self._order]
        self.names, self.is_repaired = as_utf8(pa.concat_arrays(names))

    def rows(self, ids: IntArray) -> IntArray:
        if not len(self._ids):
            return np.full(len(ids), -1)
        rows = self._order[self._sorted_ids.searchsorted(ids).clip(max=len(self._ids) - 1)]
        return np.where(self._ids[rows] == ids, rows, -1)

    def ids_of(self, name: str) -> list[int]:
        return list(self._ids[pc.equal(self.names, name).to_numpy(False)][:_MAX_REMARKS])

    def encoded(self, ids: IntArray) -> pa.DictionaryArray:
        """The names, with only these in the dictionary. An unknown id gives null."""
        distinct, indices = np.unique(ids, return_inverse=True)
        rows = self.rows(distinct)
        names = self.names.take(pa.array(rows, mask=rows < 0)).fill_null("")
        return pa.DictionaryArray.from_arrays(
            pa.array(indices.astype(np.int32), mask=(rows < 0)[indices]), names
        )


class Names:
    """A plane's two tables, and its own stats."""

    def __init__(self, file: wire.MessageFile, plane: Plane) -> None:
        kept = _TABLES if plane.lines else (_PLANE_STAT_NAME, _PLANE_STAT)  # spares HLO's programs
        runs: dict[int, list[Messages]] = {key: [] for key in _TABLES}
        size = count = 0
        for part in file.walk(plane.span, _TABLES):
            if isinstance(part, Run) and part.tag in kept:
                runs[part.tag].append(part.messages)
                size, count = size + len(part.messages.content), count + len(part.messages)
            if size > limits.XPLANE_NAMES_BYTES or count > limits.XPLANE_NAMES:
                raise Unreadable(
                    f"has more names in a plane than the limit of {limits.XPLANE_NAMES:,}, or "
                    f"{limits.XPLANE_NAMES_BYTES >> 20} MiB. Record fewer steps"
                )
        self.events, self.stats = (NameTable(runs[key]) for key in _TABLES[:2])
        self._ids: dict[str, list[int]] = {}
        own = wire.joined(runs[_PLANE_STAT])
        self.own = Stats(self, np.zeros(len(own), np.int64), own, 1)

    def stat_ids(self, name: str) -> list[int]:
        if name not in self._ids:
            self._ids[name] = self.stats.ids_of(name)
        return self._ids[name]


class Stats:
    """The stats of `count` events. A value is decoded only when it is asked for."""

    def __init__(self, names: Names, owners: IntArray, messages: Messages, count: int) -> None:
        self._names, self._owners, self._messages, self._count = names, owners, messages, count
        content, starts = messages.content, messages.starts
        self._ids = wire.varints(content, starts + 1)[0]
        # Every known writer puts the id first.
        others = np.flatnonzero((content[starts] != _ID) | (messages.ends == starts))
        self._ids[others] = Fields(messages[others]).numbers(_ID)[0]

    def _rows(self, name: str) -> IntArray:
        ids = self._names.stat_ids(name)
        return np.flatnonzero(np.isin(self._ids, ids)) if ids else self._ids[:0]

    def has(self, name: str) -> BoolArray:
        found = np.zeros(self._count, bool)
        found[self._owners[self._rows(name)]] = True
        return found

    def integers(self, name: str) -> pa.Array:
        rows = self._rows(name)
        values, has = Fields(self._messages[rows]).numbers(*_STAT_INTEGERS)
        return spread(pa.array(values[has]), self._owners[rows[has]], self._count)

    def texts(self, name: str) -> pa.DictionaryArray:
        rows = self._rows(name)
        texts = self._texts(Fields(self._messages[rows]), len(rows))
        return spread(texts, self._owners[rows], self._count)

    def _texts(self, fields: Fields, count: int) -> pa.DictionaryArray:
        """A text stands in the stat itself, or among the stats' names."""
        ids, is_reference = fields.numbers(_STAT_REFERENCE)
        referred = self._names.stats.encoded(ids[is_reference])
        owners, parts = fields.parts(_STAT_TEXT)
        own = parts.as_binary().dictionary_encode()
        indices = np.full(count, -1, np.int32)
        indices[is_reference] = referred.indices.fill_null(-1).to_numpy()
        indices[owners] = own.indices.to_numpy() + len(referred.dictionary)
        return pa.DictionaryArray.from_arrays(
            pa.array(indices, mask=indices < 0),
            pa.concat_arrays([referred.dictionary, as_utf8(own.dictionary)[0]]),
        )

    def listed(self, is_wanted: BoolArray) -> pa.Table:
        """A row for each stat of these events, in their order."""
        rows = np.flatnonzero(is_wanted[self._owners])
        fields = Fields(self._messages[rows])
        integers, is_integer = fields.numbers(*_STAT_INTEGERS)
        bits, is_real = fields.numbers(_STAT_REAL)
        columns = {
            "event": self._owners[rows],
            "name": self._names.stats.encoded(self._ids[rows]),
            "integer": pa.array(integers, mask=~is_integer),
            "real": pa.array(bits.view(np.float64), mask=~is_real),
            "text": self._texts(fields, len(rows)),
        }
        return pa.table(columns)


class Events:
    """Some thousand events of one plane, in the file's order. Arrays have shape (events,)."""

    def __init__(self, runs: list[tuple[Line, Messages]], names: Names) -> None:
        self._names = names
        self.lines = [line for line, _ in runs]
        fields = Fields(wire.joined([run for _, run in runs]))
        places = np.repeat(np.arange(len(runs)), [len(run) for _, run in runs])
        origins = np.array([line.start_ns for line in self.lines], np.int64)[places]
        offsets, is_timed = fields.numbers(_EVENT_OFFSET)
        durations = fields.numbers(_EVENT_DURATION)[0]
        is_kept = is_timed & ~fields.is_malformed
        for times in (origins, offsets, durations):
            is_kept &= (times > -_LARGEST_TIME) & (times < _LARGEST_TIME)
        # A sum over many events has a count in place of a start.
        self.sums = int((fields.numbers(_EVENT_COUNT)[1] & ~is_kept).sum())
        self.malformed = int((~is_kept).sum()) - self.sums

        self.line_places: IntArray = places[is_kept]
        self.starts: IntArray = (origins + offsets // 1000)[is_kept]
        self.ends: IntArray = (origins + (offsets + durations) // 1000)[is_kept]
        self._ids = fields.numbers(_ID)[0][is_kept]
        owners, stats = fields.parts(_EVENT_STAT)
        is_own = is_kept[owners]
        self.stats = Stats(
            names, (np.cumsum(is_kept) - 1)[owners[is_own]], stats[is_own], len(self)
        )

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def _rows(self) -> IntArray:
        return self._names.events.rows(self._ids)

    @property
    def is_unnamed(self) -> BoolArray:
        return self._rows < 0

    @property
    def repaired_names(self) -> int:
        return int(at(self._names.events.is_repaired, self._rows, False).sum())

    @cached_property
    def names(self) -> pa.DictionaryArray:
        """An event whose name was cut off is called by its id."""
        ids, indices = np.unique(self._ids, return_inverse=True)
        numbered = pc.binary_join_element_wise("unnamed(", pa.array(ids).cast(pa.string()), ")", "")
        names = pc.coalesce(self._names.events.encoded(ids).cast(pa.string()), numbered)
        return pa.DictionaryArray.from_arrays(indices.astype(np.int32), names)

    def are_named(self, pattern: str) -> BoolArray:
        """Whether the pattern, of RE2, is found in each one's name."""
        found = pc.match_substring_regex(self.names.dictionary, pattern).to_numpy(False)
        flags: BoolArray = found[self.names.indices.to_numpy()]
        return flags

    def by_line(self, values: list[Any]) -> np.ndarray:
        """`values` has one for each of `lines`."""
        return np.array(values)[self.line_places]


def runs_of_events(file: wire.MessageFile, plane: Plane) -> Iterator[tuple[Line, Messages | None]]:
    """None stands for an event that is over the limit."""
    for span in plane.lines:
        line = Line()
        for part in file.walk(span, (_LINE_EVENT,)):
            if isinstance(part, Run):
                yield line, part.messages
            elif part.tag == _LINE_EVENT:
                yield line, None
            elif part.tag == _ID:
                line.id = part.value
            elif part.tag == _LINE_TIME:
                line.start_ns = part.value
            elif part.tag == _NAME or (part.tag == _LINE_DISPLAY_NAME and not line.name):
                line.name = file.text(part.span)
