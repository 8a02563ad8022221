"""Turns a summary into bytes and back: JSON and then its arrays, each compressed.

Unlike pickle, reading runs no code, which matters since people pass runs around.
"""

import dataclasses
import importlib
import json
import struct
import sys
import zlib
from typing import Any

import google_crc32c

_HEADER = struct.Struct("<IQ")  # the checksum of the rest, and the length of the JSON
_PACKAGES = ("ranktape.arrays.", "ranktape.model.", "ranktape.analysis.")
_COLLECTIONS: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_RANGES: dict[str, Any] = {"slice": slice, "range": range}


def serialize(value: object) -> list[Any]:
    """Buffers to write in order. `value` holds plain values, dataclasses, arrays and tables."""
    buffers: list[Any] = []
    # A value can hold arrays or tables only if their library is loaded.
    numpy, arrow = sys.modules.get("numpy"), sys.modules.get("pyarrow")

    def compressed(raw: Any) -> list[int]:
        import pyarrow as pa

        buffers.append(pa.compress(raw, "zstd", asbytes=True))
        return [len(buffers[-1]), len(raw)]

    def encode(item: Any) -> Any:
        if numpy and isinstance(item, numpy.generic):
            return item.item()
        if item is None or isinstance(item, int | float | str):
            return item
        if isinstance(item, list):
            return list(map(encode, item))
        if isinstance(item, dict):
            return {"dict": [[encode(key), encode(entry)] for key, entry in item.items()]}
        if isinstance(item, tuple | set | frozenset):
            return {"tuple" if isinstance(item, tuple) else type(item).__name__: encode([*item])}
        if isinstance(item, slice | range):
            return {type(item).__name__: encode([item.start, item.stop, item.step])}
        if numpy and isinstance(item, numpy.ndarray):
            raw = numpy.ascontiguousarray(item).reshape(-1).view("u1")
            return {"array": [*compressed(raw), item.dtype.str, item.shape]}
        if arrow and isinstance(item, arrow.Table):
            stream = arrow.BufferOutputStream()
            with arrow.ipc.new_stream(stream, item.schema) as writer:
                writer.write_table(item)
            return {"table": compressed(stream.getvalue())}
        if dataclasses.is_dataclass(item) and type(item).__module__.startswith(_PACKAGES):
            values = [encode(getattr(item, field.name)) for field in dataclasses.fields(item)]
            return {"dataclass": [type(item).__module__, type(item).__name__, values]}
        raise TypeError(f"a {type(item).__name__} cannot be stored")

    content = [zlib.compress(json.dumps(encode(value)).encode(), 1), *buffers]
    checksum = 0
    for buffer in content:
        checksum = google_crc32c.extend(checksum, buffer)
    return [_HEADER.pack(checksum, len(content[0])), *content]


def deserialize(file: Any) -> Any:
    """Reads a binary file to its end. Raises ValueError if it is damaged."""
    try:
        checksum, length = _HEADER.unpack(file.read(_HEADER.size))
        content = file.read()
        if google_crc32c.value(content) != checksum:
            raise ValueError("its checksum does not match")
        text = zlib.decompress(content[:length])
        return json.loads(text, object_hook=_Decoder(memoryview(content)[length:]))
    except (struct.error, zlib.error, TypeError, KeyError, AttributeError, ImportError) as error:
        raise ValueError(error) from None


class _Decoder:
    """JSON's parser calls it for each object, in the order in which the buffers were written."""

    def __init__(self, buffers: memoryview) -> None:
        self._buffers = buffers

    def __call__(self, tagged: dict[str, Any]) -> Any:
        [(tag, content)] = tagged.items()
        if tag == "dict":
            return dict(content)
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](content)
        if tag in _RANGES:
            return _RANGES[tag](*content)
        if tag == "dataclass":
            return _dataclass(*content[:2])(*content[2])

        import numpy as np
        import pyarrow as pa

        size, raw_size, *layout = content
        raw = pa.decompress(self._buffers[:size], raw_size, "zstd")
        self._buffers = self._buffers[size:]
        if tag == "array":
            return np.frombuffer(raw, layout[0]).reshape(layout[1])
        table = pa.ipc.open_stream(raw).read_all()
        table.validate(full=True)
        return table


def _dataclass(module: str, name: str) -> Any:
    found: Any = module.startswith(_PACKAGES) and getattr(importlib.import_module(module), name)
    if not dataclasses.is_dataclass(found) or found.__module__ != module:
        raise ValueError(f"{module}.{name} is no summary")
    return found
