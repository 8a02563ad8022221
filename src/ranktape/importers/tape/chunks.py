"""Finds a tape's chunks and verifies them. What fails is set aside, one chunk at a time."""

import io
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ranktape.runformat import tape_format as tf
from ranktape.runformat.tape_format import ChunkHeader, Kind

Words = NDArray[np.uint64]

KIND_MASK = 0x3F

_WEIGHTS = 2 * np.arange(tf.MAX_CHUNK_BYTES // 8, dtype=np.uint64) + 1
_HEADER_WORDS = tf.HEADER_BYTES // 8
_SEARCH_BYTES = 1 << 20


@dataclass(frozen=True)
class Placed:
    offset: int
    header: ChunkHeader


@dataclass(frozen=True)
class Chunk:
    header: ChunkHeader
    slots: Words  # (count, 2); the first few are the header's
    heap: bytes


@dataclass
class ChunkIndex:
    chunks: list[Placed] = field(default_factory=list)
    damaged: list[tuple[int, int]] = field(default_factory=list)  # byte spans
    unknown: int = 0  # chunks of a later version or role


def _read_at(file: io.FileIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size) or b""


def index_chunks(file: io.FileIO, still_written: bool) -> ChunkIndex:
    """Headers are all read now and bodies later, so a body always holds what its header says."""
    index = ChunkIndex()
    first = tf.parse_header(_read_at(file, 0, tf.HEADER_BYTES))
    extent = first and first.extent
    size = file.seek(0, io.SEEK_END)
    if first and extent is None:
        index.damaged.append((tf.HEADER_BYTES - 8, tf.HEADER_BYTES))
    if still_written and first is None:
        return index  # a copy that has only just been begun
    # Past the extent lies at most a chunk that was being made when the writer was stopped.
    end = extent or size
    offset = 0
    while offset < min(end, size):
        header = tf.parse_header(_read_at(file, offset, tf.HEADER_BYTES))
        tape_id = index.chunks[0].header.tape_id if index.chunks else None
        if header is None or tape_id not in (None, header.tape_id):
            following = _next_header(file, offset + tf.CHUNK_ALIGNMENT, min(end, size))
        elif offset + header.size > size:
            following = size
        else:
            if header.version == tf.VERSION and header.role in list(tf.Role):
                index.chunks.append(Placed(offset, header))
            else:
                index.unknown += 1
            offset += header.size
            continue
        index.damaged.append((offset, following))
        offset = following
    if size < end or size == 0:
        cut_at = index.damaged.pop()[0] if index.damaged and index.damaged[-1][1] == size else size
        index.damaged.append((cut_at, end))
    return index


def _next_header(file: io.FileIO, offset: int, end: int) -> int:
    while offset < end:
        block = _read_at(file, offset, _SEARCH_BYTES)
        found = block.find(tf.MAGIC)
        while found >= 0:
            if found % tf.CHUNK_ALIGNMENT == 0 and tf.parse_header(
                block[found : found + tf.HEADER_BYTES]
            ):
                return min(offset + found, end)
            found = block.find(tf.MAGIC, found + 1)
        offset += _SEARCH_BYTES
    return end


def read_chunk(file: io.FileIO, placed: Placed, still_written: bool) -> Chunk | None:
    """None if it is damaged. A copy out of a live mapping may tear a word, so that is retried."""
    for _ in range(3 if still_written else 1):
        if chunk := _verified(placed.header, _read_at(file, placed.offset, placed.header.size)):
            return chunk
    return None


def was_written_over(file: io.FileIO, placed: Placed) -> bool:
    """Since the index was made, by a bounded tape's live writer."""
    now = tf.parse_header(_read_at(file, placed.offset, tf.HEADER_BYTES))
    return now is not None and now.replaced >= placed.header.sequence


def _verified(header: ChunkHeader, data: bytes) -> Chunk | None:
    heap_start = header.size - header.heap_bytes
    if len(data) != header.size or header.size > tf.MAX_CHUNK_BYTES:
        return None
    if not tf.HEADER_BYTES <= header.slots * tf.SLOT_BYTES <= heap_start:
        return None
    words = np.frombuffer(data, "<u8")
    slots = words[: 2 * header.slots].reshape(-1, 2)
    is_range = (slots[:, 0] & np.uint64(KIND_MASK)) == np.uint64(Kind.RANGE)
    is_range[: tf.HEADER_SLOTS] = False
    durations = slots[:, 1][is_range]
    if not _have_parity(durations):
        return None

    def weighted(start: int, stop: int) -> int:
        return int(np.dot(words[start:stop], _WEIGHTS[start:stop]))

    checksum = header.header_sum + weighted(_HEADER_WORDS, slots.size)
    checksum += weighted(heap_start // 8, len(words))
    checksum -= int(np.dot(durations, _WEIGHTS[1 : slots.size : 2][is_range]))
    if tf.commit_word(header.commit & 0xFFFFFFFF, checksum & tf.WORD_MASK) != header.commit:
        return None
    return Chunk(header, slots, data[heap_start:])


def _have_parity(words: Words) -> bool:
    for shift in (32, 16, 8):
        words = words ^ (words >> np.uint64(shift))
    return bool((words.astype(np.uint8) == 0xA5).all())
