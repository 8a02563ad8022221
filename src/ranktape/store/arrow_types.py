"""The Arrow type for each type of column."""

from collections.abc import Iterable

import pyarrow as pa

NAME = pa.dictionary(pa.int32(), pa.string())  # text that repeats from row to row

_TYPES = {
    "bigint": pa.int64(),
    "integer": pa.int32(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "varchar": pa.string(),
    "integer[]": pa.list_(pa.int32()),
    "varchar[]": pa.list_(pa.string()),
}


def arrow_schema(columns: Iterable[tuple[str, str, bool]]) -> pa.Schema:
    """From each column's name, DuckDB type, and whether its text repeats."""
    return pa.schema((name, NAME if repeats else _TYPES[type_]) for name, type_, repeats in columns)
