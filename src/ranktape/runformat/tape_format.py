"""The bytes on a tape, as in native/tape/format.h and docs/development/tape-format.md."""

import struct
from enum import IntEnum
from typing import NamedTuple

MAGIC = b"RANKTAPE"
VERSION = 1
CHUNK_ALIGNMENT = 512
MAX_CHUNK_BYTES = 256 << 10
SLOT_BYTES = 16
SLOT_BITS = 14
STILL_OPEN = (1 << 56) - 1
WORD_MASK = (1 << 64) - 1

TAPE_SUFFIX = ".tape"
COPY_SUFFIX = ".copying"  # the output's copy of a tape that is still in a spool
FAILED_SUFFIX = ".failed"  # PID-ID.ERRNO.failed: a tape that could not be begun

_HEADER = struct.Struct("<8sHHIQIIQqqdIIQQQ")
_SUMMED_WORDS = struct.Struct("<9Q")
HEADER_BYTES = _HEADER.size
HEADER_SLOTS = HEADER_BYTES // SLOT_BYTES


class Role(IntEnum):
    EVENTS = 1
    FACTS = 2


class Work(IntEnum):
    UNKNOWN = 0
    WORKING = 1
    RETURNED = 2
    RAISED = 3
    LEFT = 4


WORK_BITS = 4


class Kind(IntEnum):
    LABEL = 1
    TIME = 2
    THREAD = 3
    RANGE = 4
    START = 5
    END = 6
    MARK = 7
    VALUE = 8
    THREAD_NAME = 9
    PROBLEM = 10
    FACT = 11
    CLOCK = 12
    GPU = 13
    SAMPLE = 14
    STACK = 15
    TENSOR = 16


class ValueType(IntEnum):
    UNSIGNED_PAYLOAD = 1
    SIGNED_PAYLOAD = 2
    DOUBLE_PAYLOAD = 3
    FLOAT_PAYLOAD = 4
    JSON_PAYLOAD = 5
    ORIGIN = 6
    AUTOGRAD = 7
    BACKEND_ID = 8
    SEQUENCE = 9
    BYTES = 10
    PEER = 11
    BACKEND_ID_BEFORE = 12
    BACKEND_ID_AFTER = 13
    WALL_NS = 14
    CORRELATION = 15
    RESULT = 16
    GPU_END = 17
    GRAPH_NODE = 18
    HANDLE = 19


class ChunkHeader(NamedTuple):
    magic: bytes
    version: int
    role: int
    size: int
    tape_id: int
    sequence: int
    previous: int
    opened_ticks: int
    opened_monotonic_ns: int
    opened_wall_ns: int
    ns_per_tick: float
    pid: int
    replaced: int
    header_sum: int
    commit: int
    extent_word: int

    @property
    def slots(self) -> int:
        return self.commit & 0x7FFF

    @property
    def heap_bytes(self) -> int:
        return 8 * (self.commit >> 15 & 0xFFFF)

    @property
    def sealed(self) -> bool:
        return bool(self.commit >> 31 & 1)

    @property
    def is_emptied(self) -> bool:
        """Its room was given back to the job."""
        return self.replaced == self.sequence

    @property
    def extent(self) -> int | None:
        """The tape's length, which its first chunk holds; None if that word is damaged."""
        value = self.extent_word & STILL_OPEN
        return value if checked_word(value) == self.extent_word else None


def checked_word(value: int) -> int:
    parity = 0xA5
    for byte in value.to_bytes(7, "little"):
        parity ^= byte
    return parity << 56 | value


def header_sum(data: bytes) -> int:
    words = _SUMMED_WORDS.unpack_from(data)
    return int(sum(word * (2 * index + 1) for index, word in enumerate(words)) & WORD_MASK)


def commit_word(counts: int, checksum: int) -> int:
    return counts | (checksum + counts) * 0x9E3779B97F4A7C15 & 0xFFFFFFFF00000000


def emptied_header(header: ChunkHeader) -> bytes:
    """That of a sealed chunk with no records, which was written over itself."""
    header = header._replace(replaced=header.sequence)
    checksum = header_sum(_HEADER.pack(*header))
    commit = commit_word(HEADER_SLOTS | 1 << 31, checksum)
    return _HEADER.pack(*header._replace(header_sum=checksum, commit=commit))


def parse_header(data: bytes) -> ChunkHeader | None:
    """None unless the bytes are a whole, undamaged header."""
    if len(data) < HEADER_BYTES or not data.startswith(MAGIC):
        return None
    header = ChunkHeader._make(_HEADER.unpack_from(data))
    if header.header_sum != header_sum(data) or not header.size or header.size % CHUNK_ALIGNMENT:
        return None
    return header
