"""Protobuf's encoding, of a whole column of messages at once. A null field is left out."""

import functools
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Encoded: TypeAlias = pa.Array  # of binary

_VARINT, _FIXED64, _SIZED = 0, 1, 2


def _from_rows(content: NDArray[np.uint8], lengths: NDArray[Any]) -> Encoded:
    offsets = np.concatenate(([0], np.cumsum(lengths))).astype(np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(np.ascontiguousarray(content))]
    return pa.Array.from_buffers(pa.binary(), len(lengths), buffers)


def _varints(values: NDArray[Any]) -> Encoded:
    """Seven bits to a byte, lowest first; the top bit says that another byte follows."""
    rest = values.astype(np.uint64)
    width = max(-(-int(rest.max(initial=0)).bit_length() // 7), 1)
    digits, is_used = np.empty((len(rest), width), np.uint8), np.ones((len(rest), width), bool)
    for place in range(width):
        low = rest.astype(np.uint8) & 0x7F
        rest >>= np.uint64(7)
        has_more = rest != 0
        digits[:, place] = low | has_more.view(np.uint8) << 7
        is_used[:, place + 1 : place + 2] = has_more[:, None]
    return _from_rows(digits[is_used], is_used.sum(axis=1))


@functools.cache
def _tag(number: int, wire_type: int) -> bytes:
    return bytes(_varints(np.array([number << 3 | wire_type]))[0].as_py())


def _all_or_null(*parts: Encoded | bytes) -> Encoded:
    return pc.binary_join_element_wise(*parts, b"")


def joined(*fields: Encoded | bytes) -> Encoded:
    return pc.binary_join_element_wise(*fields, b"", null_handling="replace", null_replacement="")


def only_where(condition: Any, fields: Encoded) -> Encoded:
    return pc.if_else(condition, fields, None)


def constant(number: int, value: int) -> bytes:
    return bytes(integers(number, [value])[0].as_py())


def integers(number: int, values: Any) -> Encoded:
    values = pa.array(values, pa.int64()) if not isinstance(values, pa.Array) else values
    fields = _all_or_null(_tag(number, _VARINT), _varints(values.fill_null(0).to_numpy()))
    return only_where(values.is_valid(), fields) if values.null_count else fields


def fixed(number: int, values: NDArray[Any], counts: NDArray[Any]) -> Encoded:
    """Each row takes the next `counts` of the 8-byte values, as a repeated field."""
    tag = np.frombuffer(_tag(number, _FIXED64), np.uint8)
    content = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8)
    tagged = np.hstack((np.tile(tag, (len(values), 1)), content.reshape(-1, 8)))
    return _from_rows(tagged.ravel(), counts * tagged.shape[1])


def sized(number: int, content: Any) -> Encoded:
    """A string, or a message."""
    content = pa.array(content, pa.string()) if not isinstance(content, pa.Array) else content
    content = content.cast(pa.binary())
    lengths = _varints(pc.binary_length(content).fill_null(0).to_numpy())
    return _all_or_null(_tag(number, _SIZED), lengths, content)


def message(number: int, *fields: Encoded | bytes) -> Encoded:
    return sized(number, joined(*fields))


def content_of(encoded: Encoded) -> pa.Buffer:
    """All rows, one after the other."""
    encoded = encoded.drop_null()
    offsets = np.frombuffer(encoded.buffers()[1], np.int32, len(encoded) + 1, 4 * encoded.offset)
    return encoded.buffers()[2][offsets[0] : offsets[-1]] if len(encoded) else pa.py_buffer(b"")
