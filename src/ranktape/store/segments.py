"""Segments: the immutable folders of Parquet tables that tapes are converted into."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from ranktape.diagnostics import Diagnostic
from ranktape.store.checksums import has_checksum, passes, read_manifest
from ranktape.store.layout import DRAFT_PREFIX, MANIFEST, TableFile, is_intact
from ranktape.store.process import ChildEnd, Recorded
from ranktape.store.range_totals import LANDMARKS, TALLIES
from ranktape.store.salvage import is_consistent, read_checked
from ranktape.store.schema import STORED_FOR_THE_MODEL, TABLES, Table
from ranktape.store.staging import StagingDir
from ranktape.util.errors import RanktapeError
from ranktape.util.scratch import remove_abandoned

FORMAT_VERSION = 3  # 2 gave a table several files; 3 has events only, and no steps or collectives

_PROCESSES = "recorded_processes"
_PROCESS_TYPES = {
    "lineage": pa.list_(pa.string()),
    "names_seen": pa.list_(pa.string()),
    "environment": pa.map_(pa.string(), pa.string()),
    "child_ends": pa.list_(pa.struct((it.name, pa.int64()) for it in fields(ChildEnd))),
    "alive": pa.bool_(),
    "diagnostics": pa.list_(
        pa.struct([("code", pa.string()), ("detail", pa.string()), ("count", pa.int64())])
    ),
}
_PROCESS_SCHEMA = pa.schema(
    (f.name, _PROCESS_TYPES.get(f.name, pa.int64() if f.type in (int, int | None) else pa.string()))
    for f in fields(Recorded)
)


@dataclass(frozen=True)
class Source:
    """The state of a tape when it was converted."""

    process_id: int
    size: int
    mtime_ns: int
    partial_copy: bool
    whole: bool  # nothing was damaged, skipped or still to come, so the tape is no longer needed

    def __post_init__(self) -> None:
        if not all(isinstance(it, int) for it in vars(self).values()):
            raise ValueError("a tape's state has the wrong type")


@dataclass(frozen=True)
class Segment:
    path: Path
    sources: dict[str, Source]  # by the tape's name, less its suffix
    sizes: dict[str, int]  # of each table's file
    checksums: dict[str, int] = field(default_factory=dict)  # by file name

    def file(self, table: str) -> Path:
        return self.path / f"{table}.parquet"

    @cached_property
    def damaged_tables(self) -> list[str]:
        return [name for name in self.sizes if not self._is_sound(name)]

    def _is_sound(self, table: str) -> bool:
        file = self.file(table)
        if not is_intact(file, self.sizes[table]):
            return False
        if file.name in self.checksums:
            return has_checksum(file, self.checksums[file.name])
        columns = columns_of(table)
        with contextlib.suppress(OSError):
            return columns is None or passes(file, lambda _: is_consistent(file, columns))
        return False

    def processes(self) -> list[Recorded]:
        return _read_processes(read_checked(self.file(_PROCESSES)))


def columns_of(file_stem: str) -> pa.Schema | None:
    """None for a table that only a newer release knows."""
    name = file_stem.partition(".")[0]
    known = (
        table.arrow
        for table in (*TABLES, *STORED_FOR_THE_MODEL, TALLIES, LANDMARKS)
        if table.name == name
    )
    return _PROCESS_SCHEMA if name == _PROCESSES else next(known, None)


def _read_processes(table: pa.Table) -> list[Recorded]:
    def build(row: dict[str, Any]) -> Recorded:
        row["environment"] = dict(row["environment"])
        row["diagnostics"] = [
            Diagnostic(note["code"], note["detail"], note["count"], row["process_id"])
            for note in row["diagnostics"]
        ]
        row["child_ends"] = [ChildEnd(**end) for end in row.get("child_ends", ())]
        return Recorded(**row)

    known = [name for name in table.column_names if name in _PROCESS_SCHEMA.names]
    return [build(row) for row in table.select(known).to_pylist()]


def list_segments(folder: Path) -> tuple[list[Segment], list[str], int]:
    """The segments, oldest first; which manifests are damaged; and the next free number."""
    try:
        listed = os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        listed = []
    if any(name.startswith(DRAFT_PREFIX) for name in listed):
        remove_abandoned(folder, DRAFT_PREFIX)  # there may never be another conversion here
    names = sorted(filter(str.isdecimal, listed))
    segments, unreadable = [], []
    for name in names:
        try:
            segments.append(_read_segment(folder / name))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            unreadable.append(f"{folder / name / MANIFEST} ({error})")
            with contextlib.suppress(OSError):
                segments.append(Segment(folder / name, {}, _sizes_in(folder / name)))
    return segments, unreadable, int(names[-1]) + 1 if names else 0


def _sizes_in(path: Path) -> dict[str, int]:
    return {file.stem: file.stat().st_size for file in sorted(path.glob("*.parquet"))}


def _read_segment(path: Path) -> Segment:
    manifest = read_manifest(path)
    if manifest["version"] > FORMAT_VERSION:
        raise RanktapeError(f"{path} was written by a newer ranktape. Upgrade ranktape to open it.")
    sources = {
        name: Source(**{key: source[key] for key in Source.__dataclass_fields__})
        for name, source in manifest["sources"].items()
    }
    return Segment(path, sources, dict(manifest["sizes"]), dict(manifest.get("checksums", {})))


class TableWriter:
    def __init__(self, draft: StagingDir) -> None:
        self._draft = draft
        self._further = 0  # the sets of files beside the first

    def write(self, table: Table, rows: pa.Table) -> None:
        if rows.num_rows:
            self._draft.write(table.name, rows)

    def write_even_if_empty(self, table: Table, rows: pa.Table) -> None:
        self._draft.write(table.name, rows)

    def adopt(self, files: Mapping[str, Path]) -> None:
        """Takes in files that hold more rows of these tables."""
        for table, path in files.items():
            self._draft.adopt(f"{table}.{self._further:06}", path)
        self._further += 1

    def append(self, table: Table, batches: Iterable[pa.Table]) -> None:
        """Writes more rows of a table whose file is finished."""
        for rows in batches:
            self._draft.write(f"{table.name}.{self._further:06}", rows)
        self._further += 1

    def remove(self, file: TableFile) -> None:
        self._draft.remove(file.path.stem)

    def finished_files(self) -> list[TableFile]:
        """Closes the tables written so far, so that they can be queried. Others may follow."""
        names = self._draft.finish_files()
        return [TableFile(name.partition(".")[0], self._draft.file(name)) for name in names]


class SegmentWriter(TableWriter):
    """Writes a draft, which one rename turns into a segment."""

    def __init__(self, folder: Path) -> None:
        super().__init__(StagingDir(folder))

    def commit(self, number: int, sources: dict[str, Source], processes: list[Recorded]) -> bool:
        """False if another reader took that number first; it may have converted the same tapes."""
        rows = [asdict(process) for process in processes]
        self._draft.write(_PROCESSES, pa.Table.from_pylist(rows, _PROCESS_SCHEMA))
        stored_sources = {name: asdict(source) for name, source in sources.items()}
        return self._draft.publish(
            f"{number:06}", {"version": FORMAT_VERSION, "sources": stored_sources}
        )

    def close(self) -> None:
        self._draft.close()
