"""Reads a capture's bytes, whether or not it is compressed."""

import contextlib
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from io import BufferedReader
from pathlib import Path

from ranktape.util import limits
from ranktape.util.progress import Progress

_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # or a skippable frame's
_ZSTD_PIECE_BYTES = 1 << 16  # Arrow gives nothing of a piece in which it meets an error
_HEAD_BYTES = 1 << 16
_PIECE_BYTES = 1 << 20


class Unreadable(Exception):
    """Why a file gave nothing, and what to do. The message follows the file's name."""


class CutOff(Exception):
    """A compressed stream ended early, or is damaged from here on."""


def is_compressed(path: Path) -> bool:
    with path.open("rb") as file:
        magic = file.read(4)
    return magic.startswith(_GZIP_MAGIC) or bool(_ZSTD_MAGIC.match(magic))


def _piece_reader(raw: BufferedReader) -> Callable[[], bytes]:
    magic = raw.peek(4)
    if not _ZSTD_MAGIC.match(magic):
        source = gzip.GzipFile(fileobj=raw) if magic.startswith(_GZIP_MAGIC) else raw
        # Unlike `read`, `read1` hands over what came before an error.
        return lambda: source.read1(_PIECE_BYTES)
    import pyarrow as pa

    stream = pa.CompressedInputStream(raw, "zstd")

    def read() -> bytes:
        try:
            return bytes(stream.read(_ZSTD_PIECE_BYTES))
        except OSError as error:
            if error.errno:
                raise
            raise CutOff(str(error)) from None

    return read


def pieces_of(path: Path, progress: Progress) -> Iterator[bytes]:
    """All that can be read of the content. Progress counts the file's own bytes."""
    with path.open("rb") as raw:
        read_piece = _piece_reader(raw)
        counted = given = 0
        try:
            while piece := read_piece():
                progress.advance(raw.tell() - counted)
                counted, given = raw.tell(), given + len(piece)
                if given > max(limits.GZIP_ALLOWANCE_BYTES, counted * limits.GZIP_RATIO):
                    raise Unreadable(
                        f"unpacks to more than the limit of {limits.GZIP_RATIO} times its size. "
                        "If it is a trace, unpack it with `gunzip` or `unzstd`, and give the result"
                    )
                yield piece
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise CutOff(str(error)) from None


def head_of(path: Path) -> bytes:
    head = b""
    with contextlib.suppress(CutOff):
        for piece in pieces_of(path, Progress()):
            head += piece
            if len(head) >= _HEAD_BYTES:
                break
    return head[:_HEAD_BYTES]
