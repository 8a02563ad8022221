"""The outer layer of a trace. The numbers are those of the fields in Perfetto's trace.proto."""

from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ranktape.render.perfetto.wire import Encoded, constant, content_of, integers, message, sized

CATEGORIES, NAMES, ANNOTATIONS = 1, 2, 3  # the tables of interned text

_PACKET, _TIMESTAMP, _SEQUENCE, _SEQUENCE_FLAGS = 1, 8, 10, 13
_TRACK_EVENT, _INTERNED, _TRACK_DESCRIPTOR = 11, 12, 60


class Packets:
    def __init__(self, out: BinaryIO, origin_ns: int) -> None:
        self._out, self._origin_ns = out, origin_ns
        self._interned = dict.fromkeys((CATEGORIES, NAMES, ANNOTATIONS), 0)
        self.write(_packets(integers(_SEQUENCE_FLAGS, [1])))  # nothing is interned yet

    def write(self, packets: Encoded) -> None:
        self._out.write(content_of(packets))

    def events(self, times: pa.Array, *fields: Encoded | bytes) -> Encoded:
        since_origin = times.fill_null(self._origin_ns).to_numpy() - self._origin_ns
        return _packets(integers(_TIMESTAMP, since_origin), message(_TRACK_EVENT, *fields))

    def describe(self, tracks: list[int], *fields: Encoded) -> None:
        self.write(_packets(message(_TRACK_DESCRIPTOR, integers(1, tracks), *fields)))

    def intern(self, table: int, texts: pa.Array) -> Any:
        """Gives each text an id. No id is remembered, since a job's names may all differ."""
        encoded, first = texts.fill_null("").dictionary_encode(), self._interned[table] + 1
        self._interned[table] += len(encoded.dictionary)
        ids = np.arange(first, self._interned[table] + 1)
        entries = message(table, integers(1, ids), sized(2, encoded.dictionary))
        self.write(_packets(sized(_INTERNED, entries)))
        return ids[encoded.indices.to_numpy()]


def _packets(*fields: Encoded | bytes) -> Encoded:
    return message(_PACKET, *fields, constant(_SEQUENCE, 1))
