"""Streams tapes into one segment, a batch of chunks at a time."""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import filter_sparse, replace_column
from ranktape.importers.tape.chunks import Chunk, ChunkIndex
from ranktape.importers.tape.coverage import covered_intervals, last_lost_sequence, stale_sequences
from ranktape.importers.tape.deferred import split_deferred
from ranktape.importers.tape.events import ROW_SCHEMA, STORED_COLUMNS, Batch
from ranktape.importers.tape.facts import Tape, read_facts
from ranktape.importers.tape.files import TapeFile, TapeVanished
from ranktape.importers.tape.gpu_work import gpu_tables
from ranktape.importers.tape.joins import complete_deferred, joining
from ranktape.importers.tape.keeping import keep_newest
from ranktape.importers.tape.loop_ranges import loop_ranges_of, step_sources
from ranktape.importers.tape.partial_segments import ChunkFacts, PartialSegment, PartialSegments
from ranktape.importers.tape.pieces import Pieces
from ranktape.importers.tape.range_totals import write_tallies
from ranktape.importers.tape.slots import Slots
from ranktape.importers.tape.stacks import stack_tables
from ranktape.importers.tape.tensors import tensor_tables
from ranktape.runformat.tape_format import Role
from ranktape.store import schema
from ranktape.store.process import Recorded
from ranktape.store.segment_writer import TableWriter
from ranktape.store.segments import Source
from ranktape.util.progress import Progress

BYTES_PER_BATCH = 4 << 20
_KEPT_BLOCK_BYTES = 7 * BYTES_PER_BATCH  # glibc adapts to blocks of under 32 MiB
_KERNEL_GRACE_NS = 10**8
_JOINED_ROWS_PER_GROUP = 1 << 16


def convert_tapes(
    files: list[TapeFile],
    writer: TableWriter,
    progress: Progress,
    partial_segments: PartialSegments | None = None,
) -> tuple[dict[str, Source], list[Recorded]]:
    # Once a block this large has been freed, glibc keeps each batch's arrays for the next batch,
    # where it would return them to the system and then fault every page in again.
    np.empty(_KEPT_BLOCK_BYTES, np.uint8)
    with ThreadPoolExecutor(max_workers=1) as background:
        conversion = Conversion(writer, background)
        for chunks in conversion.batches(files, progress, partial_segments):
            conversion.add(Slots(chunks))
        conversion.finish()
    tapes = conversion.tapes
    return {tape.file.name: _source(tape) for tape in tapes}, [
        t.process for t in conversion.distinct
    ]


def _source(tape: Tape) -> Source:
    file = tape.file
    flawed = tape.damaged_spans or tape.skipped_records or tape.index.unknown
    whole = not (flawed or file.alive or file.partial_copy)
    return Source(tape.process.process_id, file.size, file.mtime_ns, file.partial_copy, whole)


class Conversion:
    def __init__(self, writer: TableWriter, background: ThreadPoolExecutor) -> None:
        self.tapes: list[Tape] = []
        self._by_id: dict[int, Tape] = {}
        self._writer = writer
        self._background = background
        self._writing: Future[None] | None = None
        self._pieces = Pieces()
        self._joined: list[pa.Table] = []
        self._threads: list[pa.Table] = []
        self._loop_ranges = [schema.LOOP_RANGES.arrow.empty_table()]
        self._has_nccl = False
        self._ranges_written = 0

    @property
    def distinct(self) -> list[Tape]:
        return list(self._by_id.values())

    def batches(
        self, files: list[TapeFile], progress: Progress, partial_segments: PartialSegments | None
    ) -> Iterator[list[tuple[Tape, Chunk]]]:
        chunks: list[tuple[Tape, Chunk]] = []
        size = 0
        for source in files:
            try:
                file = source.path.open("rb", buffering=0)
            except FileNotFoundError:
                raise TapeVanished from None
            with file:
                tape = read_facts(source, file)
                keep_newest(tape, file)
                self.tapes.append(tape)
                if self._by_id.setdefault(tape.process.process_id, tape) is not tape:
                    tape.index = ChunkIndex()  # a second copy, under another name
                unreported, done = source.size, set()
                if partial_segments and tape.index.chunks and not tape.windows.horizon_ns:
                    done = self._adopt(tape, partial_segments.read(source))
                for chunk in tape.read(file, Role.EVENTS, done):
                    chunks.append((tape, chunk))
                    size += chunk.header.size
                    step = min(unreported, chunk.header.size)
                    unreported -= step
                    progress.advance(step)
                    if size >= BYTES_PER_BATCH:
                        yield chunks
                        chunks, size = [], 0
                progress.advance(unreported)
        if chunks:
            yield chunks

    def _adopt(self, tape: Tape, partial_segments: Iterable[PartialSegment]) -> set[int]:
        """Returns the sequence numbers of the chunks that they hold."""
        done: set[int] = set()
        last = None
        self._await_writing()
        for last in partial_segments:
            try:
                self._writer.adopt(last.tables)
            except FileNotFoundError:
                raise TapeVanished from None
            done.update(last.chunks.sequences)
            tape.problems.update(last.chunks.problems)
            tape.process.last_seen_ns = max(tape.process.last_seen_ns, last.chunks.last_seen_ns)
            self._has_nccl |= last.chunks.has_nccl
            self._threads.append(last.carried["threads"])
            self._loop_ranges.append(last.carried["loop_ranges"])
        if last:
            self._pieces.resume(last.carried["waiting"])
        return done

    def begin_partial(self, tape: Tape, waiting: pa.Table) -> None:
        """Begins a partial segment."""
        self._by_id[tape.process.process_id] = tape
        self._pieces.resume(waiting)

    def end_partial(self, tape: Tape, sequences: list[int]) -> PartialSegment:
        """Writes what is left of a partial segment, and gives what the next one needs."""
        if self._joined:
            self._write_joined()
        self._await_writing()
        write_tallies(self._writer, self._ranges_written)
        carried = {"waiting": self._pieces.waiting, "threads": pa.concat_tables(self._threads)}
        chunks = ChunkFacts(
            sequences, dict(tape.problems), tape.process.last_seen_ns, self._has_nccl
        )
        return PartialSegment(
            chunks, carried | {"loop_ranges": pa.concat_tables(self._loop_ranges)}
        )

    def add(self, slots: Slots) -> None:
        batch = Batch(slots)
        rows, is_piece, sequences = batch.rows()
        batch.count_problems()
        self._threads.append(batch.threads())
        if is_piece.any():
            self._joined.append(
                self._pieces.add(rows.take(np.flatnonzero(is_piece)), sequences[is_piece])
            )
            rows = filter_sparse(rows, ~is_piece)
        others = [*gpu_tables(slots), *tensor_tables(slots)]
        self._write_ranges(rows, itertools.chain(others, stack_tables(slots)))
        if sum(table.num_rows for table in self._joined) >= _JOINED_ROWS_PER_GROUP:
            self._write_joined()

    def _write_ranges(
        self, rows: pa.Table, others: Iterable[tuple[schema.Table, pa.Table]] = ()
    ) -> None:
        """Parquet is encoded on another thread while the next batch is decoded."""
        rows = self._within_horizons(rows)
        self._loop_ranges.append(loop_ranges_of(rows))
        self._has_nccl = self._has_nccl or any(
            "NCCL" in chunk.dictionary.to_pylist() for chunk in rows["domain"].chunks
        )
        self._await_writing()
        ranges = _with_results(rows.select(STORED_COLUMNS))

        self._ranges_written += ranges.num_rows

        def write() -> None:
            self._write_or_defer(schema.RANGES, ranges)
            for table, its_rows in others:
                # A kernel may end before its launch returns, and must not be parted from it.
                grace_ns = _KERNEL_GRACE_NS if table is schema.KERNELS else 0
                self._write_or_defer(table, self._within_horizons(its_rows, grace_ns))

        self._writing = self._background.submit(write)

    def _write_or_defer(self, table: schema.Table, rows: pa.Table) -> None:
        for destination, its_rows in split_deferred(table, rows):
            self._writer.write(destination, its_rows)

    def _within_horizons(self, rows: pa.Table, grace_ns: int = 0) -> pa.Table:
        """A quiet thread's old chunk outlives a busy one's, and would be taken for the whole."""
        horizons = {
            key: tape.windows.horizon_ns
            for key, tape in list(self._by_id.items())
            if tape.windows.horizon_ns
        }
        if not horizons:
            return rows
        of_row = pa.array(list(horizons.values())).take(
            pc.index_in(rows["process_id"], pa.array(list(horizons)))
        )
        return rows.filter(
            pc.greater_equal(rows["end_ns"], pc.subtract(of_row, grace_ns)).fill_null(True)
        )

    def _await_writing(self) -> None:
        if self._writing is not None:
            self._writing.result()

    def _write_joined(self) -> None:
        rows = pa.concat_tables(self._joined).combine_chunks()
        self._joined = []
        self._write_ranges(rows.cast(ROW_SCHEMA))

    def finish(self) -> None:
        unended = self._without_stale(*self._pieces.never_ended())
        self._joined.append(self._with_end_reasons(*unended))
        self._write_joined()
        self._await_writing()
        write_tallies(self._writer, self._ranges_written)
        complete_deferred(self._writer, self._by_id)
        for row in pc.value_counts(self._pieces.never_started()["process_id"]).to_pylist():
            if not (tape := self._by_id[row["values"]]).windows.is_partial:
                tape.problems["range_end_without_start"] += row["counts"]

        loop_ranges = pa.concat_tables(self._loop_ranges)
        self._writer.write(schema.LOOP_RANGES, loop_ranges)
        for process_id, source in step_sources(loop_ranges).items():
            self._by_id[process_id].process.step_source = source
        if self._has_nccl or any(
            tape.process.cupti_version or tape.devices for tape in self.distinct
        ):
            with joining(self._writer.finished_files(), self._by_id) as joins:
                joins.note_launches()
                joins.note_faults()
                self._writer.write(schema.COMMUNICATORS, joins.own_communicators())
                self._writer.write(schema.DEVICES, joins.used_devices())
        self._write_threads()
        self._write_small_tables()
        for tape in self.distinct:
            _note_problems(tape)

    def _without_stale(self, rows: pa.Table, last_seen: np.ndarray) -> tuple[pa.Table, np.ndarray]:
        process_ids, is_kept = rows["process_id"].to_numpy(), np.ones(rows.num_rows, bool)
        for process_id, tape in self._by_id.items():
            if stale := stale_sequences(tape):
                is_kept &= (process_ids != process_id) | ~np.isin(last_seen, stale)
        return rows.filter(is_kept), last_seen[is_kept]

    def _with_end_reasons(self, rows: pa.Table, last_seen: np.ndarray) -> pa.Table:
        process_ids, of_row = np.unique(rows["process_id"].to_numpy(), return_inverse=True)
        tapes = [self._by_id[process_id] for process_id in process_ids.tolist()]
        is_lost = last_seen < np.array([last_lost_sequence(t) for t in tapes], np.int64)[of_row]
        is_alive = np.array([tape.file.alive for tape in tapes], bool)[of_row]
        closes = [max(tape.windows.last_close_ns(), tape.file.stopped_at_ns) for tape in tapes]
        was_closed = rows["start_ns"].to_numpy() <= np.array(closes, np.int64)[of_row]
        died = np.bincount(of_row[~is_lost & ~is_alive & ~was_closed], minlength=len(tapes))
        for tape, count in zip(tapes, died.tolist(), strict=True):
            tape.problems["ranges_unfinished"] += count
        reasons = np.select([is_lost, was_closed, is_alive], [0, 3, 1], 2)
        return replace_column(
            rows,
            "end_reason",
            pa.array(["lost", "still_open", "process_died", "window_closed"]).take(reasons),
        )

    def _write_threads(self) -> None:
        if self._threads:
            names = pa.concat_tables(self._threads).sort_by("named")  # stable, so the last one wins
            last = names.group_by(["process_id", "tid"], use_threads=False).aggregate(
                [("name", "last")]
            )
            columns = {
                "process_id": last["process_id"],
                "tid": last["tid"],
                "name": last["name_last"],
            }
            self._writer.write(schema.THREADS, pa.table(columns))

    def _write_small_tables(self) -> None:
        groups, coverage, windows = [], [], []
        for process_id, tape in self._by_id.items():
            groups += [
                {
                    "process_id": process_id,
                    "group_name": group.name,
                    "size": group.size,
                    "ranks": group.ranks,
                    "group_rank": group.own_rank,
                    "description": group.description,
                }
                for group in tape.groups
            ]
            coverage += [
                {"process_id": process_id, "start_ns": start_ns, "end_ns": end_ns}
                for start_ns, end_ns in covered_intervals(tape)
            ]
            if tape.windows.is_partial:
                windows += [
                    {"process_id": process_id, **asdict(stretch)}
                    for stretch in tape.windows.stretches()
                ]
        for table, rows in (
            (schema.PROCESS_GROUPS, groups),
            (schema.COVERAGE, coverage),
            (schema.WINDOWS, windows),
        ):
            self._writer.write(table, pa.Table.from_pylist(rows, table.arrow))


def _with_results(rows: pa.Table) -> pa.Table:
    """The tape holds a CUDA call's result only if it is not 0."""
    if rows["correlation_id"].null_count == rows.num_rows:
        return rows
    returned = pc.and_(pc.is_valid(rows["correlation_id"]), pc.is_valid(rows["end_ns"]))
    return replace_column(
        rows, "result", pc.coalesce(rows["result"], pc.if_else(returned, 0, None))
    )


def _note_problems(tape: Tape) -> None:
    process, spans = tape.process, tape.damaged_spans
    for code, count in tape.problems.items():
        if count:
            process.note(code, count=count)
    if spans:
        first = f"bytes {spans[0][0]} to {spans[0][1]}" + (" and more" if len(spans) > 1 else "")
        name = tape.file.path.name.encode(errors="backslashreplace").decode()
        process.note("tape_damaged", f"{name}, {first}", len(spans))
    if skipped := tape.skipped_records + tape.index.unknown:
        process.note("tape_from_newer_version", count=skipped)
    if tape.windows.dropped_events and process.samples is None:
        process.note("oldest_dropped" if tape.windows.was_full else "newest_kept")
    if tape.file.partial_copy and not tape.file.alive:
        process.note("copy_incomplete")
