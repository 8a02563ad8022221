"""Converts a trace in two passes, since what its times count from may stand at its very end."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ranktape.arrays import nesting
from ranktape.arrays.columns import for_each_distinct
from ranktape.importers.capture.sink import Sink
from ranktape.importers.kineto import names
from ranktape.importers.kineto.session import describe_processes, place_events
from ranktape.importers.kineto.stream import EventStream, in_batches
from ranktape.importers.nsys import codes
from ranktape.store import database, schema
from ranktape.util.queries import load_query
from ranktape.util.times import NEVER

_ROWS_PER_BATCH = 60_000
_NESTED = "kind in ('op', 'annotation', 'python', 'other') and style = 'pushpop'"
_GPU_KINDS = "('kernel', 'memcpy', 'memset', 'sync', 'gpu_annotation')"

# Planning a query that would find nothing takes as long as reading a megabyte.
_KINDS_OF_TABLES = (
    (schema.MEMOPS, {"memcpy", "memset"}),
    (schema.GPU_RANGES, {"sync", "gpu_annotation"}),
    (schema.METRICS, {"memory", "counter"}),
)


def _query(name: str, **fragments: object) -> str:
    return load_query("importers.kineto", name, **fragments)


def convert_trace(path: Path, sink: Sink) -> None:
    stream = EventStream(path, sink)
    _stage(stream, sink)
    hosts = place_events(stream, sink)
    _write_ranges(sink)
    for columns in _batches(sink, _query("kernels")):
        short_names = for_each_distinct(columns["name"], names.short_name)
        sink.write(schema.KERNELS, {**columns, "short_name": short_names})
    memops = _query(
        "memops",
        directions=list(codes.COPY_KINDS),
        abbreviations=list(codes.COPY_ABBREVIATIONS),
        memories=list(codes.MEMORY_KINDS),
    )
    kinds = {it for (it,) in sink.sql.execute("select distinct kind from staged").fetchall()}
    for table in (table for table, own in _KINDS_OF_TABLES if kinds & own):
        for columns in _batches(sink, memops if table is schema.MEMOPS else _query(table.name)):
            sink.write(table, columns)
    sink.sum_up()
    describe_processes(stream, sink, hosts)


def _staged(pieces: pa.Array, sink: Sink) -> pa.Table:
    """In one query, DuckDB would parse each event again for every use of a field."""
    sink.sql.register("pieces", in_batches(pieces))
    sink.sql.register("parsed", sink.sql.sql(_query("parse")).to_arrow_table())
    rows = sink.sql.sql(_query("stage")).to_arrow_table()
    sink.sql.unregister("pieces").unregister("parsed")
    return rows.filter(pc.is_valid(rows["kind"])) if rows["kind"].null_count else rows


def _stage(stream: EventStream, sink: Sink) -> None:
    path = sink.scratch / "staged.parquet"
    columns = _staged(pa.array([], pa.large_string()), sink).schema
    texts = [column.name for column in columns if column.type == pa.string()]
    options = {"use_dictionary": texts, "write_statistics": False, "store_schema": False}
    with path.open("wb") as file, pq.ParquetWriter(file, columns, **options) as writer:
        for pieces in stream:
            writer.write_table(_staged(pieces, sink))
    sink.sql.execute(
        f"""create view staged as
            select * rename (file_row_number as number), kind in {_GPU_KINDS} as on_gpu
            from read_parquet(
                {database.path_literal(path, sink.scratch)},
                file_row_number = true, hive_partitioning = false
            )"""
    )


def _batches(sink: Sink, query: str) -> Iterator[dict[str, pa.Array]]:
    for batch in sink.sql.sql(query).to_arrow_reader(_ROWS_PER_BATCH):
        sink.progress.advance(0)
        yield dict(zip(batch.column_names, batch.columns, strict=True))


def _write_ranges(sink: Sink) -> None:
    ranges = _query("ranges", api_version=codes.API_VERSION)
    found = sink.sql.execute(
        f"""select number, start_ns, coalesce(end_ns, {NEVER}) as end_ns, tie_breaker,
                (hash(process_id, tid, kind, detail is not distinct from 'annotation') >> 1)::bigint
            from ({ranges}) where {_NESTED} order by number"""
    ).fetchnumpy()
    numbers, starts, ends, tie_breakers, stacks = found.values()
    order = nesting.outer_first(starts, ends, tie_breakers)
    depths = pa.array(nesting.open_depths(order, stacks, starts, ends))
    ids = pa.array(nesting.positions(order) + 1)
    del found, starts, ends, tie_breakers, stacks, order

    nested = pa.array(numbers)
    for columns in _batches(sink, ranges):
        own = columns.pop("number")
        places = pa.array(numbers.searchsorted(own.to_numpy()))
        places = pc.if_else(pc.less(places, len(nested)), places, None)
        places = pc.if_else(pc.equal(nested.take(places), own), places, None)
        del columns["tie_breaker"]
        columns["dtypes"] = for_each_distinct(columns["dtypes"], names.dtypes)
        columns["arguments"] = for_each_distinct(columns["arguments"], names.arguments)
        columns["depth"], columns["range_id"] = depths.take(places), ids.take(places)
        sink.note("ranges_unfinished", count=columns["end_ns"].null_count)
        sink.write(schema.RANGES, columns)
