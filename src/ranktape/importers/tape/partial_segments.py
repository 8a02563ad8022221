"""Stretches of a live tape that are converted already, for its conversion to take over.

They are only a saving: the tape stays whole, and any that cannot be read is passed over.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pyarrow as pa
from pyarrow import feather

from ranktape.importers.tape.files import TapeFile
from ranktape.runformat.part import Part
from ranktape.store.checksums import are_all_sound, read_manifest
from ranktape.store.staging import StagingDir

_VERSION = 2  # one of another is converted again


@dataclass
class ChunkFacts:
    sequences: list[int]  # of its chunks
    problems: dict[str, int]
    last_seen_ns: int
    has_nccl: bool


@dataclass
class PartialSegment:
    chunks: ChunkFacts
    carried: dict[str, pa.Table]  # what the end of the conversion needs of it
    tables: dict[str, Path] = field(default_factory=dict)


class PartialSegments:
    def __init__(self, part: Part) -> None:
        self._root = part.path / "tables" / ".early"

    def read(self, tape: TapeFile) -> Iterator[PartialSegment]:
        """Each builds on those before it, so they end at the first that is damaged."""
        for folder in self._folders(tape):
            try:
                manifest = read_manifest(folder)
                tables = {name: folder / f"{name}.parquet" for name in manifest["sizes"]}
                if manifest["version"] != _VERSION or not are_all_sound(folder, manifest):
                    return
                carried = {it: _read(folder / f"{it}.arrow") for it in manifest["carried"]}
                chunks = ChunkFacts(**manifest["chunks"])
            except (OSError, ValueError, KeyError, TypeError, AttributeError, pa.ArrowException):
                return
            yield PartialSegment(chunks, carried, tables)

    def _folders(self, tape: TapeFile) -> Iterator[Path]:
        number = 0
        while os.path.isdir(folder := self._root / tape.name / f"{number:06}"):
            yield folder
            number += 1

    def begin(self, tape: TapeFile) -> StagingDir:
        return StagingDir(self._root / tape.name)

    def add(self, draft: StagingDir, number: int, segment: PartialSegment) -> Path:
        for name, rows in segment.carried.items():
            with (draft.path / f"{name}.arrow").open("xb") as file:
                feather.write_feather(rows, file, "zstd")
        facts = {"chunks": asdict(segment.chunks), "carried": list(segment.carried)}
        draft.publish(f"{number:06}", {"version": _VERSION, **facts})
        return draft.path.with_name(f"{number:06}")

    def remove(self, tape_name: str) -> None:
        shutil.rmtree(self._root / tape_name, ignore_errors=True)

    def keep_only(self, tapes: list[TapeFile]) -> None:
        with contextlib.suppress(OSError):
            for name in set(os.listdir(self._root)) - {tape.name for tape in tapes}:
                self.remove(name)
            if not tapes:
                self._root.rmdir()


def _read(path: Path) -> pa.Table:
    with path.open("rb") as file:
        return feather.read_table(file)
