"""Messages between `ranktape kube` and a sidecar: two lengths, then JSON, then bytes."""

import json
import struct
from typing import IO

from ranktape.record.sessions import Message

LARGEST_FRAME = 256 << 20

_MAGIC = b"RTK1"
_HEADER = struct.Struct("<4sII")


def write_frame(stream: IO[bytes], message: Message, data: bytes = b"") -> None:
    text = json.dumps(message).encode()
    stream.write(_HEADER.pack(_MAGIC, len(text), len(data)) + text + data)
    stream.flush()


def read_frame(stream: IO[bytes]) -> tuple[Message, bytes] | None:
    """The next message and its data. None at the stream's end, or if it holds no frame."""
    try:
        magic, text_size, data_size = _HEADER.unpack(stream.read(_HEADER.size))
        if magic != _MAGIC or text_size + data_size > LARGEST_FRAME:
            return None
        message, data = dict(json.loads(stream.read(text_size))), stream.read(data_size)
    except (struct.error, ValueError, TypeError, RecursionError):
        return None
    return (message, data) if len(data) == data_size else None
