"""Finds the collectives that no agent saw called: those of captures, and of graph replays."""

import duckdb
import pyarrow as pa

from ranktape.store.schema import COLLECTIVES
from ranktape.util.queries import load_query


def kernel_collectives(sql: duckdb.DuckDBPyConnection, condition: str = "true") -> pa.Table:
    query = load_query("model.collectives", "kernel_collectives", condition=condition)
    return sql.sql(query).to_arrow_table().cast(COLLECTIVES.arrow)


def host_collectives(sql: duckdb.DuckDBPyConnection) -> pa.Table:
    rows = sql.sql(load_query("model.collectives", "host_collectives")).to_arrow_table()
    columns = {it.name: pa.nulls(rows.num_rows, it.type) for it in COLLECTIVES.arrow}
    columns |= dict(zip(rows.column_names, rows.columns, strict=True))
    return pa.table(columns).cast(COLLECTIVES.arrow)
