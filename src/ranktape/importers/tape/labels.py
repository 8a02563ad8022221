"""Decodes the label text of a batch of chunks, once for each distinct label."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ranktape.arrays.columns import as_utf8
from ranktape.util.limits import NAME_BYTES

FIELDS = (
    "kind",
    "name",
    "domain",
    "detail",
    "shapes",
    "dtypes",
    "category",
    "category_name",
    "color",
    "kernel",
    "arguments",
)
_FIRST_FIELDS = 2

Indexes = NDArray[np.int32]


class Labels:
    """Label 0 is the empty one, for records that have none."""

    def __init__(self, heap: bytes, starts: NDArray[np.int64]) -> None:
        """`starts` are where each label begins in `heap`; it ends where the next one begins."""
        order = np.argsort(starts, kind="stable")
        offsets = np.concatenate(([0], starts[order], [len(heap)])).clip(0, len(heap))
        offsets[0] = offsets[1]
        buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(heap)]
        encoded = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers).dictionary_encode()
        self.numbers: Indexes = np.empty(len(starts), np.int32)  # of each label given
        self.numbers[order] = encoded.indices.to_numpy()[1:]
        texts, self.repaired = as_utf8(encoded.dictionary)
        *self._first_fields, rest = _split(texts, _FIRST_FIELDS)
        # Labels that each have a name of their own mostly share the rest, which is split once.
        rests = rest.dictionary_encode()
        self._rest_of = rests.indices.to_numpy()
        self._other_fields = _split(rests.dictionary, len(FIELDS) - _FIRST_FIELDS)
        self.cut = pc.greater(pc.binary_length(self.field("name")), NAME_BYTES)
        self.cut = pc.and_(self.cut, pc.ends_with(self.field("name"), "…")).to_numpy(False)

    def field(self, name: str) -> pa.Array:
        if (place := FIELDS.index(name)) < _FIRST_FIELDS:
            return self._first_fields[place]
        return self._other_fields[place - _FIRST_FIELDS].take(self._rest_of)

    def _values(self, name: str, labels: Indexes) -> tuple[pa.Array, Indexes]:
        """A field's values, and the place among them for each label."""
        if (place := FIELDS.index(name)) < _FIRST_FIELDS:
            return self._first_fields[place], labels
        return self._other_fields[place - _FIRST_FIELDS], self._rest_of[labels]

    def names(self, name: str, labels: Indexes) -> pa.Array:
        """A dictionary column. An empty field is null, except for a name."""
        field, places = self._values(name, labels)
        if name != "name":
            field = pc.if_else(pc.equal(field, ""), None, field)
        encoded = field.dictionary_encode()
        if encoded.null_count == len(encoded):
            return pa.nulls(len(labels), encoded.type)
        return pa.DictionaryArray.from_arrays(
            encoded.indices.take(places), encoded.dictionary, safe=False
        )

    def integers(self, name: str, labels: Indexes) -> pa.Array:
        field, places = self._values(name, labels)
        numbers = pc.if_else(pc.match_substring_regex(field, r"^\d{1,10}$"), field, None)
        if numbers.null_count == len(numbers):
            return pa.nulls(len(labels), pa.int64())
        return numbers.cast(pa.int64()).take(places)


def _split(texts: pa.Array, count: int) -> list[pa.Array]:
    """So many fields, of which missing ones are empty, and then whatever follows them."""
    padded = pc.binary_join_element_wise(texts, "\0" * count, "")
    pieces = pc.split_pattern(padded, "\0", max_splits=count).flatten()
    return [pieces.take(np.arange(it, len(pieces), count + 1)) for it in range(count + 1)]
