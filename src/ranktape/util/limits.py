"""How large an input may be. docs/support.md says what happens past each limit."""

import contextlib
import json
from pathlib import Path
from typing import Any

NAME_BYTES = 32 << 10  # as in native/tape/label.h
NESTING = 100
RECORD_BYTES = 64 << 20
GZIP_RATIO = 250  # for zstd too
GZIP_ALLOWANCE_BYTES = 64 << 20  # what any file may unpack to
DUMP_BYTES = 128 << 20  # of a flight-recorder dump, unpacked: about 300,000 entries
DUMP_MEMORY_BYTES, DUMP_CPU_S = 1 << 30, 20  # for reading one
SNAPSHOT_BYTES = 512 << 20  # of a memory snapshot, unpacked
SNAPSHOT_MEMORY_BYTES, SNAPSHOT_MEMORY_RATIO = 512 << 20, 24  # for reading any; and for each byte
SNAPSHOT_CPU_S, SNAPSHOT_BYTES_PER_S = 10, 1 << 20  # likewise
XPLANE_PLANES = 2000
XPLANE_FIELDS = 500_000  # that are read one by one, and one more for each kB; a line has about 10
XPLANE_EVENT_BYTES, XPLANE_EVENT_FIELDS = 2 << 20, 256  # its stats and its times are fields
XPLANE_NAMES, XPLANE_NAMES_BYTES = 2_000_000, 128 << 20  # in one plane
TYPED_FILE_BYTES = 1 << 20  # rules, or a command file
FLAGS = 1000  # argparse's time grows with their square
VIEWER_REQUEST_BYTES = 1 << 20
ADMISSION_REQUEST_BYTES = 8 << 20  # the API server takes objects of 3 MiB

TOO_DEEP = f"nested deeper than the limit of {NESTING} levels"
TOO_MANY_FLAGS = f"there are more flags than the limit of {FLAGS:,}"


def too_large(limit_bytes: int) -> str:
    return f"larger than the limit of {limit_bytes >> 20} MiB"


def parse_json(content: bytes) -> Any:
    """Raises ValueError, whatever is wrong. What it gives can be walked by recursion."""
    with contextlib.suppress(RecursionError):
        level = [value := json.loads(content)]
        for _ in range(NESTING + 1):
            if not (nests := [it for it in level if isinstance(it, dict | list)]):
                return value
            level = [it for of in nests for it in (of.values() if isinstance(of, dict) else of)]
    raise ValueError(f"it is {TOO_DEEP}")


def _read_bounded(path: Path, limit_bytes: int) -> bytes:
    content = bytearray()
    with path.open("rb") as file:
        while piece := file.read(1 << 16):
            content += piece
            if len(content) > limit_bytes:
                raise ValueError(f"it is {too_large(limit_bytes)}")
    return bytes(content)


def read_json(path: Path) -> Any:
    """One of a run's or the cache's own files. Raises OSError or ValueError."""
    return parse_json(_read_bounded(path, RECORD_BYTES))


def encoding_of(head: bytes) -> str:
    """Of any text that a user gives: UTF-8, or the UTF-16 that PowerShell saves."""
    return json.detect_encoding(head)


def text_of(content: bytes, errors: str = "strict") -> str:
    return content.decode(encoding_of(content), errors)


def read_typed_file(path: Path, errors: str) -> str:
    """Raises OSError or ValueError."""
    return text_of(_read_bounded(path, TYPED_FILE_BYTES), errors)
