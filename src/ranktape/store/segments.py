"""Segments: the immutable folders of Parquet tables that tapes are converted into."""

import contextlib
import json
import os
import secrets
import shutil
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ranktape.errors import RanktapeError
from ranktape.store import process
from ranktape.store.process import Recorded
from ranktape.store.schema import Table

FORMAT_VERSION = 1

_MANIFEST = "manifest.json"
_PROCESSES = "recorded_processes"
_DRAFT_PREFIX = ".draft-"
_DRAFT_LIFETIME_S = 3600
_GROWING_COLUMNS = ("start_ns", "end_ns", "enqueued_ns", "range_id", "sequence_nr", "seq", "step")
_FILTERED_COLUMNS = ("process_id", "kind", "start_ns", "end_ns")


@dataclass(frozen=True)
class Source:
    """The state of a tape when it was converted."""

    process_id: int
    size: int
    mtime_ns: int
    partial_copy: bool
    whole: bool  # nothing was damaged, skipped or still to come, so the tape is no longer needed


@dataclass(frozen=True)
class Segment:
    path: Path
    sources: dict[str, Source]  # by the tape's name, less its suffix
    sizes: dict[str, int]  # of each table's file

    def file(self, table: str) -> Path:
        return self.path / f"{table}.parquet"

    def cut_tables(self) -> list[str]:
        def is_intact(table: str) -> bool:
            with contextlib.suppress(OSError):
                file = self.file(table)
                return file.stat().st_size == self.sizes[table] and os.access(file, os.R_OK)
            return False

        return [table for table in self.sizes if not is_intact(table)]

    def processes(self) -> list[Recorded]:
        with self.file(_PROCESSES).open("rb") as file:
            return process.from_table(pq.ParquetFile(file).read(use_threads=False))


def list_segments(folder: Path) -> tuple[list[Segment], list[str], int]:
    """The readable segments, oldest first; why others are not; and the next free number."""
    try:
        names = sorted(name for name in os.listdir(folder) if name.isdecimal())
    except (FileNotFoundError, NotADirectoryError):
        names = []
    segments, unreadable = [], []
    for name in names:
        try:
            segments.append(_read_segment(folder / name))
        except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            unreadable.append(f"{folder / name / _MANIFEST} ({error})")
    return segments, unreadable, int(names[-1]) + 1 if names else 0


def _read_segment(path: Path) -> Segment:
    manifest = json.loads((path / _MANIFEST).read_bytes())
    if manifest["version"] > FORMAT_VERSION:
        raise RanktapeError(f"{path} was written by a newer ranktape. Upgrade ranktape to open it.")
    sources = {
        name: Source(**{key: source[key] for key in Source.__dataclass_fields__})
        for name, source in manifest["sources"].items()
    }
    return Segment(path, sources, dict(manifest["sizes"]))


class SegmentWriter:
    """Writes a draft, which one rename turns into a segment."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        _remove_old_drafts(folder)
        self._draft = folder / (_DRAFT_PREFIX + secrets.token_hex(6))
        self._draft.mkdir()
        self._files = contextlib.ExitStack()
        self._writers: dict[str, pq.ParquetWriter] = {}

    def write(self, table: Table, rows: pa.Table) -> None:
        """Each call adds a row group."""
        if rows.num_rows:
            self._write(table.name, rows)

    def _write(self, name: str, rows: pa.Table) -> None:
        if name not in self._writers:
            growing = [column for column in rows.column_names if column in _GROWING_COLUMNS]
            file = self._files.enter_context((self._draft / f"{name}.parquet").open("wb"))
            self._writers[name] = self._files.enter_context(
                pq.ParquetWriter(
                    file,
                    rows.schema,
                    compression="zstd",
                    use_dictionary=[
                        column for column in rows.column_names if column not in growing
                    ],
                    column_encoding=dict.fromkeys(growing, "DELTA_BINARY_PACKED"),
                    write_statistics=[c for c in rows.column_names if c in _FILTERED_COLUMNS],
                    write_page_checksum=True,
                    store_schema=False,
                )
            )
        self._writers[name].write_table(rows)

    def commit(self, number: int, sources: dict[str, Source], processes: list[Recorded]) -> bool:
        """False if another reader took that number first; it may have converted the same tapes."""
        self._write(_PROCESSES, process.to_table(processes))
        self._files.close()
        manifest = {
            "version": FORMAT_VERSION,
            "sources": {name: asdict(source) for name, source in sources.items()},
            "sizes": {
                name: (self._draft / f"{name}.parquet").stat().st_size for name in self._writers
            },
        }
        (self._draft / _MANIFEST).write_text(json.dumps(manifest))
        for path in (*self._draft.iterdir(), self._draft):
            _sync(path)
        target = self._draft.with_name(f"{number:06}")
        try:
            self._draft.rename(target)
        except OSError:
            if target.exists():
                return False
            raise
        _sync(target.parent)
        return True

    def close(self) -> None:
        """Removes the draft, unless it was committed."""
        with contextlib.suppress(OSError):
            self._files.close()
        shutil.rmtree(self._draft, ignore_errors=True)


def _sync(path: Path) -> None:
    if os.name != "posix":
        return
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    except OSError:
        if not path.is_dir():  # some network filesystems cannot sync a folder
            raise
    finally:
        os.close(fd)


def _remove_old_drafts(folder: Path) -> None:
    """A conversion that was killed leaves its draft."""
    for draft in folder.glob(_DRAFT_PREFIX + "*"):
        with contextlib.suppress(OSError):
            touched = max(path.stat().st_mtime for path in (draft, *draft.iterdir()))
            if time.time() - touched > _DRAFT_LIFETIME_S:
                shutil.rmtree(draft)
