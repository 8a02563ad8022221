"""Lets a file of another format add rows to a rank's process, with no event counted twice."""

import contextlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp

from ranktape.diagnostics import Diagnostic
from ranktape.importers.capture.facts import Activity, Capture
from ranktape.importers.capture.sorting import MIN_GAP_BETWEEN_JOBS_NS
from ranktape.store import database, schema
from ranktape.store.layout import TableFile
from ranktape.store.process import Process
from ranktape.util.queries import load_query

# Work and the calls that launched it share correlation ids, so they all come from one file.
_GPU_TABLES = (schema.KERNELS, schema.MEMOPS, schema.GPU_RANGES)
# Of these tables a second file gives the rows with new values in these columns. Of the others it
# gives all rows if the process has none, and else none.
_KEYS = {
    schema.RANGES: "name",
    schema.METRICS: "name",
    schema.THREADS: "tid",
    schema.DEVICES: "device",
    schema.PROCESS_GROUPS: "group_name",
    schema.SAMPLES: "kind",
}


@dataclass(frozen=True)
class Addition:
    process: Process  # as the second file has it
    target: Process  # which takes its rows


def find_additions(
    captures: Sequence[Capture], processes: list[Process], beside: Sequence[Process]
) -> list[Addition]:
    """Which of the captures' `processes` are another view of one of them, or of one `beside`.

    The fullest view is the target: a run's, then that with the most telling kind of work.
    """
    by_part = {str(capture.path): capture.facts for capture in captures}
    activity = {
        own.process_id: own.activity for facts in by_part.values() for own in facts.processes
    }
    targets: dict[int | None, list[Process]] = defaultdict(list)
    for process in beside:
        if process.role == "main":
            targets[process.rank].append(process)

    def is_dated(process: Process) -> bool:
        return process.part not in by_part or by_part[process.part].is_dated

    def is_same(process: Process, target: Process) -> bool:
        pids = {process.recorded.pid, target.recorded.pid} - {0}
        if not is_dated(process) or not is_dated(target):
            return len(pids) < 2
        # A dump or a snapshot, which has no ranges, may be written after the trace has ended.
        is_dump = activity[process.recorded.process_id] == Activity.NONE and len(pids) < 2
        return _gap_ns(process, target) <= (MIN_GAP_BETWEEN_JOBS_NS if is_dump else 0)

    additions = []
    mains = [process for process in processes if process.role == "main"]
    mains.sort(
        key=lambda main: (-activity[main.recorded.process_id], not is_dated(main), main.format)
    )
    for process in mains:
        unranked = [other for other in targets[None] if other.recorded.pid == process.recorded.pid]
        candidates = [
            target
            for target in targets[process.rank] + unranked
            if target.format != process.format and is_same(process, target)
        ]
        if candidates:
            nearest = min(reversed(candidates), key=lambda target: _gap_ns(process, target))
            additions.append(Addition(process, nearest if is_dated(process) else candidates[-1]))
        else:
            targets[process.rank].append(process)
    for addition in additions:
        if not addition.target.is_supervised:
            _cover(addition.target, addition.process)
    return additions


def _gap_ns(one: Process, other: Process) -> int:
    """The time between two processes' recordings, which is not above 0 if they overlap."""
    both = one.recorded, other.recorded
    return max(facts.start_ns for facts in both) - min(facts.last_seen_ns for facts in both)


def _cover(target: Process, process: Process) -> None:
    facts, added = target.recorded, process.recorded
    facts.start_ns = min(facts.start_ns, added.start_ns)
    facts.last_seen_ns = max(facts.last_seen_ns, added.last_seen_ns)


def notes_with_additions(notes: list[Diagnostic], additions: list[Addition]) -> list[Diagnostic]:
    """What was noted of an added process now concerns its target."""
    ids: dict[int | None, int] = {
        addition.process.recorded.process_id: addition.target.recorded.process_id
        for addition in additions
    }
    moved = [replace(note, process_id=ids.get(note.process_id, note.process_id)) for note in notes]
    return moved + [
        Diagnostic("capture_added", added.process.part, 1, added.target.recorded.process_id)
        for added in additions
    ]


def with_additions(
    own: list[TableFile], beside: list[TableFile], additions: list[Addition], scratch: Path
) -> list[TableFile]:
    """The captures' `own` files, and files in `scratch` with the rows that targets gain."""
    gained: list[TableFile] = []
    for addition in additions:
        gained += _write_gained_rows(addition, own + beside + gained, scratch)
    added = {addition.process.recorded.process_id for addition in additions}
    kept = [file for file in own if added.isdisjoint(file.owners or ())]
    for file in own:
        if file.owners and file.owners & added and file.owners - added:
            kept.append(replace(file, owners=file.owners - added, superseded=file.owners & added))
    return kept + gained


def _write_gained_rows(
    addition: Addition, files: list[TableFile], scratch: Path
) -> list[TableFile]:
    source_id, target_id = addition.process.recorded.process_id, addition.target.recorded.process_id

    def files_of(process_id: int) -> list[TableFile]:
        return [file for file in files if file.owners is None or process_id in file.owners]

    def rows_of(table: schema.Table, process_id: int) -> str:
        rows = database.stored_rows(table, files_of(process_id), scratch)
        return f"(from ({rows}) where process_id = {process_id})"

    folder, written = Path(mkdtemp(dir=scratch)), []
    with contextlib.closing(database.connect_empty(scratch)) as sql:
        known = {table.name: rows_of(table, target_id) for table in (schema.RANGES, *_GPU_TABLES)}
        query = load_query("importers.capture", "known", **known)
        [(has_gpu_work, last_range_id)] = sql.execute(query).fetchall()
        for file in files_of(source_id):
            [table] = (table for table in schema.TABLES if table.name == file.table)
            if (path := folder / f"{table.name}.parquet").exists():
                continue
            is_new = _is_new(table, rows_of(table, target_id), has_gpu_work)
            columns = _as_the_target_has_them(table, addition, last_range_id)
            rows = f"select {columns} from {rows_of(table, source_id)} as added where {is_new}"
            literal = str(path).replace("'", "''")
            if sql.execute(f"copy ({rows}) to '{literal}' (format parquet)").fetchall() != [(0,)]:
                written.append(replace(file, path=path, owners=frozenset({target_id})))
    return written


def _is_new(table: schema.Table, known_rows: str, has_gpu_work: bool) -> str:
    """A condition on the rows called `added`."""
    if table in _GPU_TABLES:
        return str(not has_gpu_work)
    key = _KEYS.get(table)
    alike = f"known.{key} is not distinct from added.{key}" if key else "true"
    is_unknown = f"not exists (from {known_rows} as known where {alike})"
    if table is schema.RANGES:
        return f"if(added.kind = 'cuda_api', {not has_gpu_work}, {is_unknown})"
    return is_unknown


def _as_the_target_has_them(table: schema.Table, addition: Addition, last_range_id: int) -> str:
    """The table's columns, with the target's id and clock, and range ids that follow its own."""
    shift_ns = addition.process.clock_offset_ns - addition.target.clock_offset_ns
    changed = {
        "process_id": f"{addition.target.recorded.process_id}::bigint",
        "range_id": f"range_id + {last_range_id}",
        **{time: f"{time} + {shift_ns}" for time in database.TIME_COLUMNS},
    }
    names = (column.name for column in table.stored)
    return ", ".join(
        f"{changed[name]} as {name}" if name in changed else f'"{name}"' for name in names
    )
