"""Tells what a file is by its content, and reads it whether or not it is compressed."""

import contextlib
import enum
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from io import BufferedReader
from pathlib import Path

from ranktape.util import limits
from ranktape.util.progress import Progress

# Marks our own SQLite exports, in the header's field for that purpose.
APPLICATION_ID = b"rktp"

_APPLICATION_ID_AT = 68
_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")  # or a skippable frame's
_ZSTD_PIECE_BYTES = 1 << 16  # Arrow gives nothing of a piece in which it meets an error
_HEAD_BYTES = 1 << 16
_PIECE_BYTES = 1 << 20
_TRACE_KEY = re.compile(r'"(traceEvents|deviceProperties|distributedInfo|baseTimeNanoseconds)"')
_BARE_EVENTS = re.compile(r'\s*\[\s*\{.*?"ph"\s*:', re.DOTALL)


class Format(enum.Enum):
    """Of several files with one stem, the one whose format comes first here is read."""

    SQLITE = "SQLite export"
    REPORT = "nsys report"
    STREAM = "nsys stream"
    KINETO = "PyTorch trace"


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


def identify_format(path: Path) -> Format:
    if not path.is_file():
        raise Unreadable("is not a regular file. Save it as one first")
    head = head_of(path)
    if not head and is_compressed(path):
        raise Unreadable("is compressed, and empty or damaged from its start. Copy it again")
    if head.startswith(b"SQLite format 3\0"):
        return Format.SQLITE
    if head.startswith(b"NVIDIA Tegra Profiler Report"):
        return Format.REPORT
    if b"NVIDIA Nsight Systems Stream" in head[:64]:
        return Format.STREAM
    text = limits.text_of(head, errors="replace")
    if (text.lstrip().startswith("{") and _TRACE_KEY.search(text)) or _BARE_EVENTS.match(text):
        return Format.KINETO
    # Old versions of nsys wrote other headers; whether they are readable is for nsys to say.
    if b"\0" in head and path.suffix in (".qdrep", ".qdstrm"):
        return Format.REPORT if path.suffix == ".qdrep" else Format.STREAM
    raise Unreadable(_what_it_is(head))


def _what_it_is(head: bytes) -> str:
    if not head.strip():
        return "is empty. If its profiler is still writing it, wait; if it is a copy, copy it again"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer. Fetch the file itself with `git lfs pull`"
    if head.startswith(b"PK\x03\x04") or head[257:262] == b"ustar":
        return "is an archive. Unpack it, and give the folder"
    return (
        "is no trace that ranktape reads. Give a NAME.ranktape folder, an nsys report or "
        "SQLite export, or a PyTorch trace in JSON"
    )


def is_own_export(path: Path) -> bool:
    try:
        head = head_of(path) if path.is_file() else b""
    except OSError:
        return False
    return head[_APPLICATION_ID_AT:].startswith(APPLICATION_ID)
