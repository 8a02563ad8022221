"""Decodes the label text of a batch of chunks, once for each distinct label."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ranktape.arrays.columns import as_utf8, nulls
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
        return self._for_labels(name, self._values(name))

    def _values(self, name: str) -> pa.Array:
        """A field's values, which `_for_labels` shares out."""
        place = FIELDS.index(name)
        return (*self._first_fields, *self._other_fields)[place]

    def _for_labels(self, name: str, values: pa.Array) -> pa.Array:
        return values if FIELDS.index(name) < _FIRST_FIELDS else values.take(self._rest_of)

    def names(self, name: str, labels: Indexes) -> pa.Array:
        """A dictionary column. An empty field is null, except for a name."""
        field = self._values(name)
        if name != "name":
            field = pc.if_else(pc.equal(field, ""), None, field)
        encoded = field.dictionary_encode()
        if encoded.null_count == len(encoded):
            return nulls(len(labels), encoded.type)
        indices = self._for_labels(name, encoded.indices).take(labels)
        return pa.DictionaryArray.from_arrays(indices, encoded.dictionary, safe=False)

    def integers(self, name: str, labels: Indexes) -> pa.Array:
        field = self._values(name)
        numbers = pc.if_else(pc.match_substring_regex(field, r"^\d{1,10}$"), field, None)
        if numbers.null_count == len(numbers):
            return nulls(len(labels), pa.int64())
        return self._for_labels(name, numbers.cast(pa.int64())).take(labels)


def _split(texts: pa.Array, count: int) -> list[pa.Array]:
    """So many fields, of which missing ones are empty, and then whatever follows them."""
    padded = pc.binary_join_element_wise(texts, "\0" * count, "")
    pieces = pc.split_pattern(padded, "\0", max_splits=count).flatten()
    return [pieces.take(np.arange(first, len(pieces), count + 1)) for first in range(count + 1)]
