"""Cuts a tape between its chunks, so that any mix of older and newer pieces is a valid tape."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ranktape.runformat.tape_format import HEADER_BYTES, checked_word, parse_header
from ranktape.transfer.items import PIECE_BYTES, Piece, even_pieces
from ranktape.util.limits import parse_json


def pieces_of(path: Path, is_final: bool) -> tuple[Piece, ...]:
    """Only headers and open chunks are read, since a sealed chunk changes with its header."""
    pieces = []
    with path.open("rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        # The first chunk holds the tape's length, so it changes often, and is a piece by itself.
        for _, group in itertools.groupby(
            _chunks(file, size), lambda it: it[0] // PIECE_BYTES + bool(it[0])
        ):
            offsets, sizes, marks = zip(*group, strict=True)
            pieces.append(Piece(offsets[0], sum(sizes), _digest(b"".join(marks))))
    end = pieces[-1].offset + pieces[-1].size if pieces else 0
    if is_final and (end < size or not pieces):
        pieces += even_pieces(end, size, f"damaged-{size}")
    return tuple(pieces)


def _chunks(file: BinaryIO, size: int) -> Iterator[tuple[int, int, bytes]]:
    offset = 0
    while True:
        file.seek(offset)
        header = parse_header(raw := file.read(HEADER_BYTES))
        if header is None or offset + header.size > size:
            return
        body = b"" if header.sealed else file.read(header.size - HEADER_BYTES)
        yield offset, header.size, raw + body
        offset += header.size


def _digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=12).hexdigest()


def with_length(first_piece: bytes, length: int) -> bytes:
    """A live tape has grown since it was listed, and its copy must not look cut short."""
    if parse_header(first_piece) is None:
        return first_piece
    word = checked_word(length).to_bytes(8, "little")
    return first_piece[: HEADER_BYTES - 8] + word + first_piece[HEADER_BYTES:]


def write_piece(file: BinaryIO, offset: int, data: bytes) -> None:
    """Each header after its body, so that a reader is never promised what is not there."""
    view, at = memoryview(data), 0
    while at < len(data):
        header = parse_header(data[at : at + HEADER_BYTES])
        end = at + header.size if header else len(data)
        for start, stop in ((at + HEADER_BYTES, end), (at, at + HEADER_BYTES)):
            file.seek(offset + start)
            file.write(view[start:stop])
            file.flush()
        at = end


def converted_tapes(manifest: bytes) -> list[str]:
    """The tapes, less their suffix, that a segment has made needless."""
    try:
        return [name for name, it in parse_json(manifest)["sources"].items() if it["whole"]]
    except (ValueError, KeyError, TypeError, AttributeError):
        return []
