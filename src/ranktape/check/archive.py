"""The checks' runs as one small .tar.gz, which is cheap to write again after each check.

Gzip members that follow each other read as one stream, so each folder is compressed only once.
"""

import gzip
import io
import tarfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ranktape.check.hardware import Attempt
from ranktape.check.result import Check
from ranktape.check.runner import USERS
from ranktape.check.trials import RUN

TOP = "gpu-check-runs"
MAX_BYTES = (16 << 20) - 1

_RESERVED_BYTES = 64 << 10  # for the list of contents
_HUGE_BYTES = 10 << 20
_LOG_BYTES = 256 << 10  # of each log's end
_MAX_READ_BYTES = 64 << 20  # more would take seconds to compress


@dataclass(frozen=True)
class _Piece:
    folder: Path
    kind: str  # "output", "run", or "traces" for those of other profilers
    member: bytes | None  # None if it could never fit


def _member(files: Iterable[tuple[str, bytes]]) -> bytes:
    blocks = io.BytesIO()
    for name, content in files:
        header = tarfile.TarInfo(f"{TOP}/{name}")
        header.mtime = int(time.time())
        header.size = len(content)
        blocks.write(header.tobuf() + content + bytes(-len(content) % tarfile.BLOCKSIZE))
    return gzip.compress(blocks.getvalue(), compresslevel=4)


def _tail(path: Path) -> bytes:
    with path.open("rb") as log:
        if path.stat().st_size <= _LOG_BYTES:
            return log.read()
        log.seek(-_LOG_BYTES, io.SEEK_END)
        return b"(The start is left out.)\n" + log.read(_LOG_BYTES)


def _pieces(folder: Path) -> Iterator[_Piece]:
    files = [
        path for path in sorted(folder.rglob("*")) if path.is_file() and path != folder / USERS
    ]
    output = [file for file in files if (file.parent, file.suffix) == (folder, ".txt")]
    run = [file for file in files if file.is_relative_to(folder / RUN)]
    traces = [file for file in files if file not in {*output, *run}]
    for kind, paths in (("output", output), ("run", run), ("traces", traces)):
        read = _tail if kind == "output" else Path.read_bytes
        if kind != "output" and sum(path.stat().st_size for path in paths) > _MAX_READ_BYTES:
            yield _Piece(folder, kind, None)
        elif paths:
            named = ((str(path.relative_to(folder.parent)), read(path)) for path in paths)
            yield _Piece(folder, kind, _member(named))


class Archive:
    def __init__(self) -> None:
        self._checks: dict[Path, list[Check]] = {}  # those that read each folder
        self._pieces: list[_Piece] = []

    def add(self, attempt: Attempt) -> None:
        for folder in attempt.folders:
            if folder not in self._checks:
                self._pieces += _pieces(folder)
            self._checks.setdefault(folder, []).append(attempt.check)

    def _priority(self, piece: _Piece) -> tuple[bool, ...]:
        """The sort key. A huge piece comes last, or it would push out all the others."""
        has_failed = any(check.status == "failed" for check in self._checks[piece.folder])
        is_huge = len(piece.member or b"") > _HUGE_BYTES
        return piece.kind != "output", is_huge, not has_failed, piece.kind == "traces"

    def write(self, path: Path, result: bytes) -> list[str]:
        """Returns the names of the folders of which something is left out."""
        room, members = MAX_BYTES - _RESERVED_BYTES - len(result), []
        lacks: dict[Path, list[str]] = {}
        for piece in sorted(self._pieces, key=self._priority):
            if piece.member is None or len(piece.member) > room:
                lacks.setdefault(piece.folder, []).append(piece.kind)
            else:
                room -= len(piece.member)
                members.append(piece.member)
        lines = []
        for folder, checks in self._checks.items():
            results = ", ".join(f"{check.name} ({check.status})" for check in checks)
            line = f"{folder.name}: for {results}"
            if folder in lacks:
                line += f"; left out for lack of room: its {' and '.join(lacks[folder])}"
            lines.append(f"{line}\n")
        index = _member([("contents.txt", "".join(lines).encode()), ("gpu-check.json", result)])
        path.write_bytes(b"".join([index, *members, gzip.compress(bytes(2 * tarfile.BLOCKSIZE))]))
        return [lack.name for lack in lacks]
