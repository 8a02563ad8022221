"""Has DuckDB parse events' JSON. All else is done on the columns that this gives."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from ranktape.arrays.columns import spread
from ranktape.arrays.grouping import BoolArray
from ranktape.util.queries import load_query

_EVENTS_PER_BATCH = 4096  # DuckDB gives each batch to a thread


def _ask(sql: DuckDBPyConnection, query: str, pieces: pa.Array, **more: object) -> pa.Table:
    """The query reads `pieces` and gives their `number`, by which its rows are put in order."""
    table = pa.table({"number": np.arange(len(pieces)), "piece": pieces, **more})
    sql.register("pieces", pa.Table.from_batches(table.to_batches(_EVENTS_PER_BATCH), table.schema))
    try:
        rows = sql.sql(query).to_arrow_table()
    finally:
        sql.unregister("pieces")
    is_in_order = (np.diff(rows["number"].to_numpy()) > 0).all()
    return rows if is_in_order else rows.sort_by("number")


def invalid_pieces(pieces: pa.Array, sql: DuckDBPyConnection) -> list[int]:
    query = "select number from pieces where not json_valid(piece)"
    return list(_ask(sql, query, pieces)["number"].to_pylist())


def parse_events(pieces: pa.Array, sql: DuckDBPyConnection) -> pa.Table:
    """The fields of parse.sql, and each `piece`. Raises InvalidInputException if one is no JSON."""
    fields = _ask(sql, load_query("importers.kineto", "parse"), pieces)
    return fields.drop_columns("number").append_column("piece", pieces)


def parse_payloads(
    pieces: pa.ChunkedArray,
    sql: DuckDBPyConnection,
    keeps_args: BoolArray,
    is_collective_kernel: BoolArray,
    is_convolution: BoolArray,
) -> dict[str, pa.Array]:
    """`payload` and `arguments`, which only the few flagged events are parsed again for."""
    rows = np.flatnonzero(keeps_args | is_collective_kernel | is_convolution)
    if not len(rows):
        return dict.fromkeys(("payload", "arguments"), pa.nulls(len(pieces), pa.string()))
    found = _ask(
        sql,
        load_query("importers.kineto", "payloads"),
        pc.take(pieces, rows),
        keeps_args=keeps_args[rows],
        is_collective_kernel=is_collective_kernel[rows],
        is_convolution=is_convolution[rows],
    )
    return {name: spread(found[name], rows, len(pieces)) for name in ("payload", "arguments")}
