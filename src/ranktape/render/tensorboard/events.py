"""TensorBoard's file format: protobuf messages in checksummed records."""

import struct
from collections.abc import Iterable

import google_crc32c

_STRING_TYPE = 7


def _varint(value: int) -> bytes:
    digits = bytearray()
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes(digits) + bytes((value,))


def _sized(number: int, content: bytes) -> bytes:
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _integer(number: int, value: int) -> bytes:
    return _varint(number << 3) + _varint(value & (1 << 64) - 1)


def _checksum(content: bytes) -> bytes:
    crc = google_crc32c.value(content)
    return struct.pack("<I", (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF)


def _record(time_s: float, fields: bytes) -> bytes:
    message = struct.pack("<Bd", 1 << 3 | 1, time_s) + fields
    length = struct.pack("<Q", len(message))
    return length + _checksum(length) + message + _checksum(message)


def header(time_s: float) -> bytes:
    return _record(time_s, _sized(3, b"brain.Event:2"))


def event(time_s: float, step: int, values: Iterable[bytes]) -> bytes:
    return _record(
        time_s, _integer(2, step) + _sized(5, b"".join(_sized(1, value) for value in values))
    )


def scalar(tag: str, value: float) -> bytes:
    return _sized(1, tag.encode()) + struct.pack("<Bf", 2 << 3 | 5, value)


def text(tag: str, markdown: str) -> bytes:
    tensor = _integer(1, _STRING_TYPE) + _sized(8, markdown.encode(errors="backslashreplace"))
    return _sized(1, tag.encode()) + _sized(9, _sized(1, _sized(1, b"text"))) + _sized(8, tensor)
