"""Writes the tables of a segment. `segments.py` reads them."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa

from ranktape.store.layout import PROCESSES_FILE, TableFile
from ranktape.store.process import Recorded
from ranktape.store.schema import Table
from ranktape.store.segment_schemas import PROCESS_SCHEMA
from ranktape.store.segments import FORMAT_VERSION, Source
from ranktape.store.staging import StagingDir

# A copy in JSON lets a run open without Arrow, but takes 25 times the room.
_MAX_PROCESSES_IN_MANIFEST = 256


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
        self._draft.write(PROCESSES_FILE, pa.Table.from_pylist(rows, PROCESS_SCHEMA))
        stored_sources = {name: asdict(source) for name, source in sources.items()}
        manifest: dict[str, object] = {"version": FORMAT_VERSION, "sources": stored_sources}
        if len(rows) <= _MAX_PROCESSES_IN_MANIFEST:
            manifest["processes"] = rows
        return self._draft.publish(f"{number:06}", manifest)

    def close(self) -> None:
        self._draft.close()
