"""Takes a capture's rows from its reader, repairs their times, and sums up its processes."""

import hashlib
import shutil
import threading
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import for_each_distinct, replace_column
from ranktape.importers.capture.facts import Activity, CapturedProcess, CaptureFacts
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

# Some of the last launches have not run when a capture ends.
_MAX_LOST_SHARE, _MAX_LOST = 0.5, 10

_INSTANT_TABLES = (schema.METRICS, schema.SAMPLES, schema.ALLOCATIONS, schema.TENSORS)
SINCE_1970_NS = 10**18  # a later time counts from 1970

# By name: lists, Arrow or NumPy arrays, or one string or number for a column that is all alike.
Columns = Mapping[str, Any]
Rows: TypeAlias = Columns | list[dict[str, Any]] | pa.Table | pa.RecordBatch


class Sink:
    """A reader calls `write` for its rows, and sets what it knows in `facts`, such as the rank.

    Several threads may write at once.
    """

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
        self._files: dict[tuple[str, ...], str] = {}  # by table and columns
        self._extents: list[tuple[int, int]] = []  # the first and last time of each write
        self._is_summed_up = False
        self._file_locks: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def process(self, key: int = 0, pid: int = 0) -> CapturedProcess:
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

    def write(self, table: schema.Table, rows: Rows) -> None:
        """Adds rows to a table of `store.schema`. Columns that are left out read as null.

        Rows with no `process_id` are of the first process, which is made if there is none.
        """
        columns = _as_columns(rows)
        lengths = [len(values) for values in columns.values() if not _is_single(values)]
        if not (count := lengths[0] if lengths else min(len(columns), 1)):
            return
        columns = self._with_required(table, columns)
        fields = [table.arrow.field(name) for name in columns]
        typed = pa.table({f.name: _as_type(columns[f.name], f.type, count) for f in fields})
        if table in _EVENT_TABLES:
            typed = self._with_sound_times(typed)
            if "end_reason" not in columns:
                self.note("end_missing", count=typed["end_ns"].null_count)
        if table in _NAMED_TABLES and typed["name"].null_count:
            names = typed["name"].cast(pa.string()).fill_null("")
            typed = replace_column(typed, "name", names.dictionary_encode())
        for field in fields:
            if field.name in _NAME_COLUMNS and field.type == NAME:
                typed = self._with_names_cut(typed, field.name)
        self._append(table, typed)

    def _with_required(self, table: schema.Table, columns: Columns) -> Columns:
        """Adds the columns that queries count on."""
        defaults: dict[str, Any] = {}
        if "process_id" not in columns:
            first = self.facts.processes[0] if self.facts.processes else self.process()
            defaults["process_id"] = first.process_id
        if table in _NAMED_TABLES:
            defaults["name"] = ""
        if table in _EVENT_TABLES:
            defaults["start_ns"] = defaults["end_ns"] = None
        if table in _INSTANT_TABLES:
            defaults["end_ns"] = columns.get("start_ns")
        if table is schema.RANGES:
            defaults |= {"kind": "other", "style": "pushpop", "tid": 0}
        return {**columns, **{key: value for key, value in defaults.items() if key not in columns}}

    def _append(self, table: schema.Table, rows: pa.Table) -> None:
        """Each set of columns has a file of its own."""
        if "start_ns" in rows.column_names and rows["start_ns"].null_count < len(rows):
            first, last = pc.min_max(rows["start_ns"]).as_py().values()
            last_end = pc.max(rows["end_ns"]).as_py() if "end_ns" in rows.column_names else None
            self._extents.append((first, max(last, last_end or last)))
        layout = (table.name, *rows.column_names)
        with self._lock:
            if layout not in self._files:
                earlier = sum(other[0] == table.name for other in self._files)
                self._files[layout] = f"{table.name}.{earlier}" if earlier else table.name
            file_lock = self._file_locks[self._files[layout]]
        with file_lock:
            self._draft.write(self._files[layout], rows)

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

    def sum_up(self) -> None:
        """Ends the tables of events, which become views of `self.sql`. `conclude` does it too."""
        self._is_summed_up = True
        files = [
            TableFile(name.partition(".")[0], self._draft.file(name))
            for name in self._draft.finish_files()
        ]
        for table in _EVENT_TABLES:
            rows = database.stored_rows(table, files, self.scratch)
            self.sql.execute(f"create or replace view {table.name} as {rows}")
        by_id = {process.process_id: process for process in self._processes.values()}
        for process_id, *found in self._query("activity"):
            process = by_id[process_id]
            process.activity, process.last_seen_ns, process.first_device = found
        for process_id, missing, late in self._query("launches"):
            self.note("launch_missing", count=missing, process_id=process_id)
            self.note("kernel_before_launch", count=late, process_id=process_id)
        for process_id, ids, launches, lost in self._query("calls"):
            by_id[process_id].correlation_ids = ids
            if lost > max(_MAX_LOST_SHARE * launches, _MAX_LOST):
                detail = f"{lost / launches:.0%} of the launches have none"
                self.note("kernels_missing", detail, lost, process_id)

    def _query(self, name: str) -> list[tuple[Any, ...]]:
        return self.sql.execute(load_query("importers.capture", name)).fetchall()

    def _take_times_from_rows(self) -> None:
        """Dates a capture whose reader states no start, or has only such rows as allocations."""
        if not self._extents:
            return
        firsts, lasts = zip(*self._extents, strict=True)
        self.facts.start_ns = self.facts.start_ns or min(firsts)
        self.facts.is_dated = self.facts.start_ns >= SINCE_1970_NS
        for process in self._processes.values():
            if process.activity == Activity.NONE:
                process.last_seen_ns = max(lasts)

    def conclude(self) -> None:
        """A capture with no events still has a process, so that its rank is known."""
        if not self._is_summed_up:
            self.sum_up()
            self._take_times_from_rows()
        if not any(process.last_seen_ns is not None for process in self._processes.values()):
            self.note("capture_empty")
        if not self._processes:
            self.process(0, 0)
        self.facts.processes = [self._processes[key] for key in sorted(self._processes)]
        start_ns = self.facts.start_ns
        spans = [(p.process_id, p.last_seen_ns or start_ns) for p in self.facts.processes]
        self.write(
            schema.COVERAGE,
            [{"process_id": key, "start_ns": start_ns, "end_ns": end_ns} for key, end_ns in spans],
        )
        notes = sorted(self._notes.items(), key=lambda note: note[0][:2])
        self.facts.notes = [(code, detail, count, it) for (code, detail, it), count in notes]

    def close(self) -> None:
        self.sql.close()
        shutil.rmtree(self.scratch, ignore_errors=True)


def _cut(name: str | None) -> str | None:
    """Cuts a long name as the recorder does."""
    if name is None or len(raw := name.encode()) <= NAME_BYTES:
        return name
    return raw[:NAME_BYTES].decode(errors="ignore") + "…"


def _as_columns(rows: Rows) -> Columns:
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return dict(zip(rows.column_names, rows.columns, strict=True))
    if isinstance(rows, list):
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names}
    return rows


def _is_single(values: Any) -> bool:
    return values is None or isinstance(values, str | int | float)


def _as_type(column: Any, type_: pa.DataType, count: int) -> pa.Array:
    if isinstance(column, str) and type_ == NAME:
        return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), count), [column])
    if _is_single(column):
        column = pa.repeat(column, count)
    elif not isinstance(column, pa.Array | pa.ChunkedArray):
        column = pa.array(column)
    if type_ == NAME and pa.types.is_string(column.type):
        return column.dictionary_encode()
    return column.cast(type_, safe=False)
