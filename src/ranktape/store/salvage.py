"""Reads a table's file by the checksums of its pages, to check it or to save what is intact."""

import functools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ranktape.store.database import connect_empty, path_literal
from ranktape.store.staging import StagingDir
from ranktape.util.scratch import Scratch, temporary_folder

_BATCH_ROWS = 10_000  # at most this many are lost before a damaged page
_FAULTS = (OSError, ValueError, OverflowError, MemoryError, pa.ArrowException, duckdb.Error)


class _Statistics(NamedTuple):
    """What a footer says of one column in one row group."""

    column: str
    rows: int
    nulls: int | None
    least: str | None
    most: str | None


def read_checked(file: Path) -> list[dict[str, Any]]:
    """A small table's rows. Raises OSError or ValueError."""
    try:
        with file.open("rb") as content:
            source = pq.ParquetFile(content, page_checksum_verification=True)
            return list(source.read(use_threads=False).to_pylist())
    except pa.ArrowException as error:
        raise ValueError(str(error)) from None


def is_consistent(file: Path, columns: pa.Schema) -> bool:
    """For a file with no checksum of its own: whether its pages pass and bear out its footer."""
    try:
        with file.open("rb") as content:
            source = _opened(content, columns)
            statistics, rows = _statistics(file), 0
            for number in range(source.num_row_groups):
                group = source.read_row_group(number, use_threads=False)
                if not all(_agrees(each, group) for each in statistics[number]):
                    return False
                rows += group.num_rows
            return bool(rows == source.metadata.num_rows)
    except _FAULTS:
        return False


def _opened(content: object, columns: pa.Schema) -> pq.ParquetFile:
    source = pq.ParquetFile(content, page_checksum_verification=True)
    names = source.schema_arrow.names
    if len(set(names)) < len(names) or not set(names) <= set(columns.names):
        raise ValueError("a column's name is damaged")
    return source


@functools.cache
def _footer_reader() -> tuple[duckdb.DuckDBPyConnection, Scratch]:
    scratch = temporary_folder()
    return connect_empty(scratch.path, threads="1"), scratch


def _statistics(file: Path) -> dict[int, list[_Statistics]]:
    """By row group. Arrow's own access to damaged statistics aborts the process.

    The rows are read too, since DuckDB refuses some footers that Arrow accepts.
    """
    connection, scratch = _footer_reader()
    path = path_literal(file, scratch.path)
    stated = defaultdict(list)
    with connection.cursor() as cursor:
        cursor.execute(f"select max(hash(rows)) from read_parquet({path}) as rows").fetchall()
        for row_group, *facts in cursor.sql(
            f"""select row_group_id, path_in_schema, row_group_num_rows, stats_null_count,
                    coalesce(stats_min_value, stats_min), coalesce(stats_max_value, stats_max)
                from parquet_metadata({path})"""
        ).fetchall():
            stated[row_group].append(_Statistics(*facts))
    return stated


def _agrees(stated: _Statistics, rows: pa.Table) -> bool:
    """Queries skip row groups by their statistics."""
    if stated.column not in rows.column_names:  # it is part of a list, which has none
        return bool(stated.rows == rows.num_rows)
    values = rows[stated.column]
    if stated.rows != len(values) or stated.nulls not in (None, values.null_count):
        return False
    if stated.least is None or stated.most is None or values.null_count == len(values):
        return True
    least, most = pa.array([stated.least, stated.most]).cast(values.type).to_pylist()
    found = pc.min_max(values).as_py()
    return bool(least <= found["min"] and found["max"] <= most)


def salvage(file: Path, columns: pa.Schema, draft: StagingDir) -> tuple[int, int]:
    """Writes the intact rows under the file's name. Gives their count, and that of all rows."""
    kept = stated = 0
    try:
        with file.open("rb") as content:
            source = _opened(content, columns)
            for number in range(source.num_row_groups):
                stated += source.metadata.row_group(number).num_rows
                if batches := list(_before_damage(source, number, columns)):
                    rows = pa.Table.from_batches(batches)
                    draft.write(file.stem, rows)
                    kept += rows.num_rows
    except _FAULTS:
        return 0, 0
    return kept, max(stated, kept)


def _before_damage(
    source: pq.ParquetFile, row_group: int, columns: pa.Schema
) -> Iterator[pa.RecordBatch]:
    types = pa.schema(map(columns.field, source.schema_arrow.names))
    try:
        for batch in source.iter_batches(_BATCH_ROWS, [row_group], use_threads=False):
            batch.validate(full=True)
            yield batch.cast(types)
    except _FAULTS:
        return
