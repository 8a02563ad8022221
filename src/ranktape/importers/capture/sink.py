"""Takes a capture's rows from its reader, mends their times, and sums up its processes."""

import hashlib
import shutil
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import for_each_distinct, replace_column
from ranktape.importers.capture.facts import CapturedProcess, CaptureFacts
from ranktape.model.collectives.inferred import host_collectives, kernel_collectives
from ranktape.model.steps.markers import marked_steps
from ranktape.store import database, schema
from ranktape.store.arrow_types import NAME
from ranktape.store.layout import TableFile
from ranktape.store.staging import StagingDir
from ranktape.util.limits import NAME_BYTES
from ranktape.util.progress import Progress
from ranktape.util.queries import load_query

_MEMORY_LIMIT = "400MB"  # beyond it, DuckDB works on the disk
# Queries count on a name in each of their rows.
_NAMED_TABLES = (schema.RANGES, schema.KERNELS, schema.MEMOPS, schema.GPU_RANGES, schema.METRICS)
_EVENT_TABLES = (*_NAMED_TABLES, schema.SAMPLES)
_NAME_COLUMNS = ("name", "short_name", "mangled_name", "domain", "category_name")

Columns = Mapping[str, Any]  # Arrow or NumPy arrays; a string stands for a column that is all alike


class Sink:
    """Several threads may write at once."""

    def __init__(self, draft: StagingDir, key: str, progress: Progress, threads: int) -> None:
        self.facts = CaptureFacts()
        self.progress = progress
        self.threads = threads
        # Beside the tables, since the system's temporary folder is often too small.
        self.scratch = draft.path / "scratch"
        self.scratch.mkdir()
        self.sql = database.connect_empty(
            self.scratch, memory_limit=_MEMORY_LIMIT, threads=str(threads)
        )
        self._draft, self._key = draft, key
        self._processes: dict[int, CapturedProcess] = {}
        self._notes: Counter[tuple[str, str, int | None]] = Counter()
        self._lock = threading.Lock()
        self._file_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def process(self, key: int, pid: int) -> CapturedProcess:
        """`key` tells the capture's processes apart. Ids fit a double, for JSON's sake."""
        with self._lock:
            if key not in self._processes:
                digest = hashlib.sha256(f"{self._key}:{key}".encode()).digest()
                self._processes[key] = CapturedProcess(int.from_bytes(digest[:8]) >> 11, pid)
                self.facts.processes.append(self._processes[key])
            return self._processes[key]

    @property
    def processes(self) -> Mapping[int, CapturedProcess]:
        return self._processes

    def note(
        self, code: str, detail: str = "", count: int = 1, process_id: int | None = None
    ) -> None:
        if count:
            with self._lock:
                self._notes[code, detail, process_id] += count

    def note_cut(self) -> None:
        """However many places are damaged, it is one file."""
        self._notes["capture_cut", "", None] = 1

    def write(self, table: schema.Table, columns: Columns, file: str = "") -> None:
        """Each `file` of a table has its own set of columns; the others read as null."""
        count = len(columns["process_id"])
        if not count:
            return
        fields = [table.arrow.field(name) for name in columns]
        rows = pa.table({f.name: _as_type(columns[f.name], f.type, count) for f in fields})
        if table in _EVENT_TABLES:
            rows = self._with_sound_times(rows)
            if "end_reason" not in columns:
                self.note("end_missing", count=rows["end_ns"].null_count)
        if table in _NAMED_TABLES and "name" in columns and rows["name"].null_count:
            names = rows["name"].cast(pa.string()).fill_null("")
            rows = replace_column(rows, "name", names.dictionary_encode())
        for field in (field for field in fields if field.name in _NAME_COLUMNS):
            rows = self._with_names_cut(rows, field.name)
        name = f"{table.name}.{file}" if file else table.name
        with self._lock:
            file_lock = self._file_locks[name]
        with file_lock:
            self._draft.write(name, rows)

    def _with_sound_times(self, rows: pa.Table) -> pa.Table:
        if untimed := rows["start_ns"].null_count:
            self.note("events_unreadable", count=untimed)
            rows = rows.filter(pc.is_valid(rows["start_ns"]))
        backwards = pc.less(rows["end_ns"], rows["start_ns"])
        if count := pc.sum(backwards).as_py():
            self.note("end_before_start", count=count)
            ends = pc.if_else(backwards, rows["start_ns"], rows["end_ns"])
            rows = replace_column(rows, "end_ns", ends)
        return rows

    def _with_names_cut(self, rows: pa.Table, column: str) -> pa.Table:
        chunks = rows[column].chunks
        if not any(
            (pc.max(pc.binary_length(chunk.dictionary)).as_py() or 0) > NAME_BYTES
            for chunk in chunks
        ):
            return rows
        names = rows[column].combine_chunks()
        if column == "name":
            is_long = pc.greater(pc.binary_length(names.dictionary), NAME_BYTES)
            self.note("name_cut", count=pc.sum(is_long.take(names.indices)).as_py() or 0)
        return replace_column(rows, column, for_each_distinct(names, _cut))

    def survey(self) -> None:
        """Looks over the events written so far, which become views of `self.sql`."""
        files = [
            TableFile(name.partition(".")[0], self._draft.file(name))
            for name in self._draft.finish_files()
        ]
        for table in _EVENT_TABLES:
            rows = database.stored_rows(table, files, self.scratch)
            self.sql.execute(f"create or replace view {table.name} as {rows}")
        database.create_tally_macros(self.sql, files, self.scratch, [])
        by_id = {process.process_id: process for process in self._processes.values()}
        for process_id, *found in self._query("activity"):
            process = by_id[process_id]
            process.activity, process.last_seen_ns, process.first_device = found
        for process_id, missing, late in self._query("launches"):
            self.note("launch_missing", count=missing, process_id=process_id)
            self.note("kernel_before_launch", count=late, process_id=process_id)

    def _query(self, name: str) -> list[tuple[Any, ...]]:
        return self.sql.execute(load_query("importers.capture", name)).fetchall()

    def write_rows(self, table: schema.Table, rows: list[dict[str, Any]]) -> None:
        if rows:
            self._draft.write(table.name, pa.Table.from_pylist(rows, table.arrow))

    def conclude(self) -> None:
        """A capture with no events still has a process, so that its rank is known."""
        if not any(process.last_seen_ns is not None for process in self._processes.values()):
            self.note("capture_empty")
        if not self._processes:
            self.process(0, 0)
        self.facts.processes = [self._processes[key] for key in sorted(self._processes)]
        start_ns = self.facts.start_ns
        spans = [(p.process_id, p.last_seen_ns or start_ns) for p in self.facts.processes]
        self.write_rows(
            schema.COVERAGE,
            [{"process_id": it, "start_ns": start_ns, "end_ns": end_ns} for it, end_ns in spans],
        )
        self._derive_training()
        notes = sorted(self._notes.items(), key=lambda note: note[0][:2])
        self.facts.notes = [(code, detail, count, it) for (code, detail, it), count in notes]

    def _derive_training(self) -> None:
        empty = database.stored_rows(schema.COVERAGE, [], self.scratch)
        self.sql.execute(f"create view coverage as {empty}")  # a capture is one window
        collectives = pa.concat_tables([kernel_collectives(self.sql), host_collectives(self.sql)])
        for table, rows in (
            (schema.COLLECTIVES, collectives),
            (schema.STEPS, marked_steps(self.sql)),
        ):
            if rows.num_rows:
                self._draft.write(table.name, rows)

    def close(self) -> None:
        self.sql.close()
        shutil.rmtree(self.scratch, ignore_errors=True)


def _cut(name: str | None) -> str | None:
    """As the recorder does it."""
    if name is None or len(raw := name.encode()) <= NAME_BYTES:
        return name
    return raw[:NAME_BYTES].decode(errors="ignore") + "…"


def _as_type(column: Any, type_: pa.DataType, count: int) -> pa.Array:
    if isinstance(column, str):
        return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), count), [column])
    if not isinstance(column, pa.Array | pa.ChunkedArray):
        column = pa.array(column)
    if type_ == NAME and pa.types.is_string(column.type):
        return column.dictionary_encode()
    return column.cast(type_, safe=False)
