"""Segments: the immutable folders of Parquet tables that tapes are converted into.

A sound one is opened without Arrow, which takes longer to load than most queries take to run.
"""

import contextlib
import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ranktape.diagnostics import Diagnostic
from ranktape.store.checksums import has_checksum, passes, read_manifest
from ranktape.store.layout import DRAFT_PREFIX, MANIFEST, PROCESSES_FILE, is_intact
from ranktape.store.process import ChildEnd, Recorded
from ranktape.util.errors import RanktapeError
from ranktape.util.scratch import remove_abandoned

FORMAT_VERSION = 3  # 2 gave a table several files; 3 has events only, and no steps or collectives


@dataclass(frozen=True)
class Source:
    """The state of a tape when it was converted."""

    process_id: int
    size: int
    mtime_ns: int
    partial_copy: bool
    whole: bool  # nothing was damaged, skipped or still to come, so the tape is no longer needed

    def __post_init__(self) -> None:
        if not all(isinstance(value, int) for value in vars(self).values()):
            raise ValueError("a tape's state has the wrong type")


@dataclass(frozen=True)
class Segment:
    path: Path
    sources: dict[str, Source]  # by the tape's name, less its suffix
    sizes: dict[str, int]  # of each table's file
    checksums: dict[str, int] = field(default_factory=dict)  # by file name
    process_rows: list[dict[str, Any]] | None = None  # the manifest's copy of their table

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
        from ranktape.store.salvage import is_consistent
        from ranktape.store.segment_schemas import columns_of

        columns = columns_of(table)
        with contextlib.suppress(OSError):
            return columns is None or passes(file, lambda _: is_consistent(file, columns))
        return False

    def processes(self) -> list[Recorded]:
        """Raises OSError, ValueError, TypeError or KeyError if their table is damaged."""
        if self.process_rows is not None and PROCESSES_FILE not in self.damaged_tables:
            return list(map(_as_recorded, self.process_rows))
        from ranktape.store.salvage import read_checked

        return list(map(_as_recorded, read_checked(self.file(PROCESSES_FILE))))


def _as_recorded(stored: dict[str, Any]) -> Recorded:
    """Leaves out the fields that only a newer release knows."""
    row = {name: value for name, value in stored.items() if name in Recorded.__dataclass_fields__}
    row["environment"] = dict(row["environment"])
    row["diagnostics"] = [
        Diagnostic(note["code"], note["detail"], note["count"], row["process_id"])
        for note in row["diagnostics"]
    ]
    row["child_ends"] = [ChildEnd(**end) for end in row.get("child_ends", ())]
    return Recorded(**row)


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
    return Segment(
        path,
        sources,
        dict(manifest["sizes"]),
        dict(manifest.get("checksums", {})),
        manifest.get("processes"),
    )
