"""What can be known only once all of a segment's ranges and GPU work are written."""

import contextlib
from collections.abc import Iterator

import duckdb
import pyarrow as pa

from ranktape.importers.tape.deferred import DEFERRED, GPU_WORK
from ranktape.importers.tape.facts import Group, Tape
from ranktape.store import database, schema
from ranktape.store.layout import TableFile
from ranktape.store.segment_writer import TableWriter
from ranktape.util.kernel_names import short_name
from ranktape.util.queries import load_query
from ranktape.util.scratch import temporary_folder

_MEMORY_LIMIT = "512MB"  # past it, the joins spill to the disk
_ROWS_PER_GROUP = 1 << 16
# Launches that go unanswered for longer than this were not merely still in the queue.
_LONGEST_QUEUE_NS = 60 * 10**9
_AT_EXIT_NS = 2**63 - 1


def _query(name: str) -> str:
    return load_query("importers.tape", name)


class Joins:
    def __init__(self, sql: duckdb.DuckDBPyConnection, tapes: dict[int, Tape]) -> None:
        self._sql = sql
        self._tapes = tapes

    def complete_calls(self, writer: TableWriter) -> None:
        writer.append(schema.RANGES, self._batches(_query("completed_calls"), schema.RANGES))

    def complete_work(self, writer: TableWriter) -> None:
        stalls = [(key, ns) for key, tape in self._tapes.items() for ns in tape.gpu_stalls_ns]
        # A flush is forced at the exit too, which comes after everything else.
        exited = [key for key, tape in self._tapes.items() if tape.process.exit_code is not None]
        stalls += [(key, _AT_EXIT_NS) for key in exited]
        columns = {
            name: pa.array([stall[index] for stall in stalls], pa.int64())
            for index, name in enumerate(("process_id", "stall_ns"))
        }
        self._sql.register("stalls", pa.table(columns))
        rows = " union all by name ".join(
            f"select *, '{it.name}' as source from {DEFERRED[it.name].name}" for it in GPU_WORK
        )
        for name, query in (
            ("deferred_work", f"select *, row_number() over () as place from ({rows})"),
            ("running_work", _query("running_work")),
            ("completed", _query("completed_work")),
        ):
            self._sql.execute(f"create table {name} as {query}")
        counts = (
            "select process_id, count(end_ns), countif(is_inferred) from completed group by all"
        )
        for process_id, ended, begun in self._sql.sql(counts).fetchall():
            self._tapes[process_id].problems["gpu_times_estimated"] += ended
            self._tapes[process_id].problems["gpu_times_missing"] -= begun or 0
        for table in GPU_WORK:
            names = ", ".join(f'"{name}"' for name in table.arrow.names)
            query = f"select {names} from completed where source = '{table.name}'"
            writer.append(table, self._batches(f"{query} order by process_id, start_ns", table))
        writer.append(schema.GPU_RANGES, self._batches(_query("queued_kernels"), schema.GPU_RANGES))

    def _batches(self, query: str, table: schema.Table) -> Iterator[pa.Table]:
        """The query's rows as the table stores them. A column that it lacks is null."""
        rows = self._sql.sql(f"from {table.name} where false union all by name ({query})")
        for batch in rows.to_arrow_reader(_ROWS_PER_GROUP):
            yield pa.Table.from_batches([batch]).cast(table.arrow)

    def used_devices(self) -> pa.Table:
        rows = [
            {**self._tapes[owner].devices.get(device, {}), "process_id": owner, "device": device}
            for owner, device in self._sql.sql(_query("used_devices")).fetchall()
        ]
        return pa.Table.from_pylist(rows, schema.DEVICES.arrow)

    def note_launches(self) -> None:
        for row in self._sql.sql(_query("launches")).to_arrow_table().to_pylist():
            tape = self._tapes[row["process_id"]]
            process, unanswered = tape.process, row["unanswered"]
            tape.problems["kernel_before_launch"] += row["early"]
            if not unanswered:
                continue
            waited_ns = row["last_unanswered_ns"] - row["first_unanswered_ns"]
            if process.exit_code is None and waited_ns < _LONGEST_QUEUE_NS:
                first, last = (
                    self._kernel_of(tape, row[it]) for it in ("first_unanswered", "last_launch")
                )
                detail = f"the first is `{first}`, and the last one launched is `{last}`"
                process.note("kernels_not_observed", detail, unanswered)
            elif not tape.lost_gpu_work:
                since_s = (row["first_unanswered_ns"] - process.start_ns) / 1e9
                detail = (
                    "not of one" if unanswered == row["launches"] else f"from {since_s:,.0f} s on"
                )
                process.note("launches_without_kernels", detail, unanswered)

    def note_faults(self) -> None:
        for process_id, code, name, count in self._sql.sql(_query("faults")).fetchall():
            detail = f"the first is `{name if name[:1] == '[' else short_name(name)}`"
            self._tapes[process_id].process.note(code, detail, count)

    def _kernel_of(self, tape: Tape, range_id: int) -> str:
        [(name,)] = self._sql.execute(
            "select any_value(kernel) from ranges where process_id = ? and range_id = ?",
            (tape.process.process_id, range_id),
        ).fetchall()
        return short_name(name)

    def own_communicators(self) -> pa.Table:
        """Rows of `communicators`. Each also becomes a group of its tape."""
        kept = [
            (key, communicator)
            for key, tape in self._tapes.items()
            for communicator in tape.communicators
        ]
        columns = {
            "process_id": pa.array([it[0] for it in kept], pa.int64()),
            "facts": pa.array([it[1] for it in kept], pa.string()),
        }
        self._sql.register("kept_communicators", pa.table(columns))
        self._sql.execute(load_query("store", "nccl_ranges"))
        rows = self._sql.sql(
            f"""from ({_query("own_communicators")})
                left join ({_query("communicators")}) using (process_id, communicator)
                order by all"""
        ).to_arrow_table()
        for row in rows.to_pylist():
            tape, communicator = self._tapes[row["process_id"]], row["communicator"]
            name = f"nccl:{communicator}" if communicator else "nccl"
            tape.groups.append(Group(name, row["size"], None, row["group_rank"]))
            if not communicator:
                tape.process.note("nccl_communicator_unknown")
        return rows.select(schema.COMMUNICATORS.arrow.names).cast(schema.COMMUNICATORS.arrow)


@contextlib.contextmanager
def joining(files: list[TableFile], tapes: dict[int, Tape]) -> Iterator[Joins]:
    with (
        temporary_folder() as scratch,
        database.connect_empty(scratch, memory_limit=_MEMORY_LIMIT, threads="2") as sql,
    ):
        for table in (*schema.TABLES, schema.LOOP_RANGES, *DEFERRED.values()):
            if table.per_process:
                rows = database.stored_rows(table, files, scratch)
                sql.execute(f"create view {table.name} as {rows}")
        try:
            yield Joins(sql, tapes)
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise OSError(str(error)) from None


def complete_deferred(writer: TableWriter, tapes: dict[int, Tape]) -> None:
    """Moves the deferred rows into their tables: the calls first, since they tell of the work."""
    for tables, complete in (
        ([schema.RANGES], Joins.complete_calls),
        (GPU_WORK, Joins.complete_work),
    ):
        files, names = writer.finished_files(), {DEFERRED[it.name].name for it in tables}
        if not (own := [file for file in files if file.table in names]):
            continue
        with joining(files, tapes) as joins:
            complete(joins, writer)
        for file in own:
            writer.remove(file)
