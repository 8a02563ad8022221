"""Reads a table's file by the checksums of its pages, to check it or to save what is intact."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ranktape.store.drafts import Draft

_BATCH_ROWS = 10_000  # at most this many are lost before a damaged page
_FAULTS = (OSError, ValueError, OverflowError, MemoryError, pa.ArrowException)


def read_checked(file: Path) -> pa.Table:
    with file.open("rb") as content:
        return pq.ParquetFile(content, page_checksum_verification=True).read(use_threads=False)


def is_consistent(file: Path, columns: pa.Schema) -> bool:
    """For a file with no checksum of its own: whether its pages pass and bear out its footer."""
    try:
        with file.open("rb") as content:
            source = _opened(content, columns)
            rows = 0
            for number in range(source.num_row_groups):
                group = source.read_row_group(number, use_threads=False)
                if not _agrees(source.metadata.row_group(number), group):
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


def _agrees(footer: pq.RowGroupMetaData, rows: pa.Table) -> bool:
    """Queries skip row groups by their statistics."""
    for chunk in map(footer.column, range(footer.num_columns)):
        if chunk.path_in_schema in rows.column_names and chunk.is_stats_set:
            stated, values = chunk.statistics, rows[chunk.path_in_schema]
            if stated.has_null_count and stated.null_count != values.null_count:
                return False
            if stated.has_min_max and values.null_count < len(values):
                found = pc.min_max(values).as_py()
                if stated.min > found["min"] or stated.max < found["max"]:
                    return False
    return bool(footer.num_rows == rows.num_rows)


def salvage(file: Path, columns: pa.Schema, draft: Draft) -> tuple[int, int]:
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
