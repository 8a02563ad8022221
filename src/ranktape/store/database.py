"""A DuckDB connection in which each table is a view over a job's Parquet files."""

import re
from collections import defaultdict
from pathlib import Path

import duckdb
import pyarrow as pa

from ranktape.store import schema
from ranktape.store.contents import TableFile

_READ_OPTIONS = "union_by_name = true, hive_partitioning = false"  # a folder may be "lr=0.1"


def connect(
    small_tables: dict[str, pa.Table], files: list[TableFile], scratch: Path
) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            # ranktape never reaches for the network by itself.
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(scratch / "spill"),
        }
    )
    connection.execute("set enable_progress_bar = false; create schema stored")
    for table in schema.TABLES:
        name = f"stored.{table.name}" if table.per_process else table.name
        connection.register("arrow_rows", small_tables.get(table.name, table.arrow.empty_table()))
        connection.execute(f"create table {name} as from arrow_rows")
    connection.unregister("arrow_rows")
    for table in schema.TABLES:
        if table.per_process:
            own_files = [file for file in files if file.table == table.name]
            connection.execute(_view(table, own_files, scratch))
    return connection


def _view(table: schema.Table, files: list[TableFile], scratch: Path) -> str:
    """The empty stored table supplies any column that an older run's files lack."""
    paths = defaultdict(list)
    for file in files:
        paths[file.superseded].append(_literal(file.path, scratch))
    sources = [f"from stored.{table.name}"]
    for superseded, literals in paths.items():
        source = f"from read_parquet([{', '.join(literals)}], {_READ_OPTIONS})"
        if superseded:
            source += f" where process_id not in ({', '.join(str(int(p)) for p in superseded)})"
        sources.append(source)
    columns = [f'p."{column.name}"' for column in schema.FROM_PROCESS]
    columns += [f'rows."{column.name}"' for column in table.stored]
    only_main = "where p.role = 'main'" if table is schema.STEPS else ""
    return f"""
        create view {table.name} as
        select {", ".join(columns)}
        from ({" union all by name ".join(sources)}) as rows
        join processes as p using (process_id) {only_main}
    """


def _literal(path: Path, scratch: Path) -> str:
    """DuckDB takes a path as a pattern, and only as UTF-8; a link gives it a plain one."""
    text = path.absolute().as_posix()
    if re.search("[\\\\\ud800-\udfff]", text):
        link = scratch / f"link-{len(list(scratch.iterdir()))}.parquet"
        link.symlink_to(path.absolute())
        text = link.as_posix()
    return "'" + re.sub(r"[*?\[]", r"[\g<0>]", text).replace("'", "''") + "'"
