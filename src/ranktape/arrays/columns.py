"""What the readers of every format do to columns."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ranktape.arrays.grouping import runs_of


def replace_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), table.schema.field(name), values)


def for_each_distinct(column: pa.Array, change: Callable[[str], str | None]) -> pa.Array:
    """Maps a text column's few values, not its many rows."""
    encoded = column.dictionary_encode()
    changed = pa.array(map(change, encoded.dictionary.to_pylist()), pa.string())
    return changed.dictionary_encode().take(encoded.indices)


@functools.lru_cache(maxsize=4)
def nulls(length: int, type_: pa.DataType) -> pa.Array:
    """A column of nulls. Most of a batch's columns are such, and share one."""
    return pa.nulls(length, type_)


def spread(values: pa.Array, rows: NDArray[np.intp], length: int) -> pa.Array:
    """A column that is null except in `rows`."""
    if not len(rows):
        return nulls(length, values.type)
    indexes = np.full(length, -1, np.int32)
    indexes[rows] = np.arange(len(rows), dtype=np.int32)
    return values.take(pa.array(indexes, mask=indexes < 0))


def as_utf8(texts: pa.Array) -> tuple[pa.Array, NDArray[np.bool_]]:
    """The texts as valid UTF-8, and which of them had to be repaired."""
    try:
        return texts.cast(pa.string()), np.zeros(len(texts), bool)
    except pa.ArrowInvalid:
        raw = texts.to_pylist()
        repaired = pa.array([text.decode(errors="backslashreplace") for text in raw], pa.string())
        return repaired, pc.not_equal(repaired.cast(pa.binary()), texts).to_numpy(False)


def split_by_process(rows: pa.Table) -> dict[int, pa.Table]:
    """Each process's rows, in their order."""
    rows = rows.sort_by("process_id")
    owners = rows["process_id"].to_numpy()
    return {int(owners[own.start]): rows[own] for own in runs_of(owners)}


def release_memory() -> None:
    """Arrow keeps what it has freed, which NumPy and DuckDB cannot then use."""
    pa.default_memory_pool().release_unused()


def filter_sparse(rows: pa.Table, is_kept: NDArray[np.bool_]) -> pa.Table:
    """Like `filter`, but quick where most columns hold only nulls."""
    mask, count = pa.array(is_kept), int(is_kept.sum())
    columns = [
        column[:count] if column.null_count == len(column) else column.filter(mask)
        for column in rows.columns
    ]
    return pa.table(columns, schema=rows.schema)
