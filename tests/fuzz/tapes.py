"""Takes a tape apart, and puts it together with sound checksums, so that changes are decoded."""

import struct
from dataclasses import dataclass

from ranktape.runformat import tape_format as tf


@dataclass
class Record:
    kind: int
    label: int
    detail: int
    upper: int
    word: int
    text: bytes | None = None  # a label's; its place and length are worked out


@dataclass
class Chunk:
    header: tf.ChunkHeader
    records: list[Record]


def chunks_of(data):
    chunks = []
    while header := tf.parse_header(data):
        records = []
        used = data[tf.HEADER_BYTES : header.slots * tf.SLOT_BYTES]
        for head, upper, word in struct.iter_unpack("<IIQ", used):
            text = data[upper : upper + word] if head & 63 == tf.Kind.LABEL else None
            records.append(Record(head & 63, head >> 6 & 0x3FFF, head >> 20, upper, word, text))
        chunks.append(Chunk(header, records))
        data = data[header.size :]
    return chunks


def tape_of(chunks):
    data = bytearray(b"".join(map(_bytes_of, chunks)))
    data[88:96] = tf.checked_word(len(data)).to_bytes(8, "little")
    return bytes(data)


def _bytes_of(chunk):
    texts = [it.text + bytes(8 - len(it.text) % 8) for it in chunk.records if it.text is not None]
    slots, heap = tf.HEADER_SLOTS + len(chunk.records), b"".join(reversed(texts))
    size = -(-(slots * tf.SLOT_BYTES + len(heap)) // tf.CHUNK_ALIGNMENT) * tf.CHUNK_ALIGNMENT
    data = bytearray(struct.pack("<8sHHIQIIQqqdIIQQQ", *chunk.header._replace(size=size)))
    offset, lengths, durations = size, map(len, texts), set()
    for it in chunk.records:
        upper, word = it.upper & 0xFFFFFFFF, it.word & tf.WORD_MASK
        if it.text is not None:
            upper, word = (offset := offset - next(lengths)), len(it.text)
        if it.kind & 63 == tf.Kind.RANGE:
            word = tf.checked_word(word & tf.STILL_OPEN)
            durations.add(len(data) // 8 + 1)
        head = it.kind & 63 | (it.label & 0x3FFF) << 6 | (it.detail & 0xFFF) << 20
        data += struct.pack("<IIQ", head, upper, word)
    data += heap.rjust(size - len(data), b"\0")
    words = enumerate(memoryview(bytes(data)).cast("Q"))
    total = sum(it * (2 * at + 1) for at, it in words if at not in durations and not 9 <= at < 12)
    counts = slots | len(heap) // 8 << 15 | chunk.header.sealed << 31
    struct.pack_into("<QQ", data, 72, tf.header_sum(data), tf.commit_word(counts, total))
    return data
