"""Fills nsys's tables from ours, a batch at a time."""

import contextlib
import re
import sqlite3
from pathlib import Path

import adbc_driver_manager as adbc
import adbc_driver_sqlite

from ranktape.compat.nsys.answers import RANGE_ORDER, as_nvtx, job_origin, keeps_range_ids
from ranktape.importers.nsys import codes
from ranktape.importers.nsys.formats import APPLICATION_ID
from ranktape.store.run import Run
from ranktape.util.queries import load_query

_NAMED_QUERY = re.compile(r"^-- (\w+)\n(.*?);$", re.MULTILINE | re.DOTALL)
_ON_STREAM = 'start, "end", deviceId, contextId, greenContextId, streamId, correlationId, globalPid'
_ALWAYS_THERE = ("StringIds", "ThreadNames")  # without them nsys skips reports
# The file is a draft until it is renamed, so it needs no journal and no lock, which NFS may lack.
_FAST_AND_UNSAFE = ("pragma journal_mode = off", "pragma synchronous = off")


def write_sqlite(run: Run, path: Path, lazy: bool = True) -> None:
    """`lazy` leaves out empty tables, as nsys does."""
    keeps_ids = keeps_range_ids(run)
    fragments = {
        "origin": f"{job_origin(run)}::bigint",
        "id_mask": codes.ID_MASK,
        "as_nvtx": as_nvtx(),
        "range_id": "range_id" if keeps_ids else "null::tinyint",
        "range_order": "range_id" if keeps_ids else RANGE_ORDER,
        "on_stream": _ON_STREAM,
        "directions": list(codes.COPY_KINDS),
        "abbreviations": list(codes.COPY_ABBREVIATIONS),
        "memories": list(codes.MEMORY_KINDS),
        "syncs": list(codes.SYNC_KINDS),
    }
    run.sql(load_query("compat.nsys.sqlite", "prepare", **fragments))
    queries = _NAMED_QUERY.findall(load_query("compat.nsys.sqlite", "tables", **fragments))
    uri = path.absolute().as_uri() + "?nolock=1"
    path.write_bytes(b"")
    try:
        _execute(uri, load_query("compat.nsys.sqlite", "schema"))
        filled = {table for table, query in queries if _fill(uri, table, run, query)}
        empty = sorted({table for table, _ in queries} - filled)
        drops = [f"drop table {table};" for table in empty if lazy and table not in _ALWAYS_THERE]
        _execute(uri, f"pragma application_id = {int.from_bytes(APPLICATION_ID)};{''.join(drops)}")
    except (adbc.Error, sqlite3.Error) as error:
        raise OSError(str(error).partition("\n")[0]) from None


def _execute(uri: str, script: str) -> None:
    with contextlib.closing(sqlite3.connect(uri, uri=True)) as connection:
        connection.executescript(";".join([*_FAST_AND_UNSAFE, script]))


def _fill(uri: str, table: str, run: Run, query: str) -> int:
    count = 0
    with (
        adbc_driver_sqlite.connect(uri) as database,
        adbc.AdbcConnection(database) as connection,
        adbc.AdbcStatement(connection) as statement,
    ):
        for pragma in _FAST_AND_UNSAFE:
            statement.set_sql_query(pragma)
            statement.execute_update()
        for batch in run.sql(query).arrow_batches():
            statement.set_options(
                **{
                    adbc.INGEST_OPTION_TARGET_TABLE: table,
                    adbc.INGEST_OPTION_MODE: adbc.INGEST_OPTION_MODE_APPEND,
                }
            )
            statement.bind(batch)
            statement.execute_update()
            count += len(batch)
    return count
