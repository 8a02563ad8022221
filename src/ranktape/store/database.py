"""A DuckDB connection in which each table is a view over a job's Parquet files."""

import contextlib
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb

from ranktape.store import schema
from ranktape.store.layout import Cycle, Origin, Rows, TableFile
from ranktape.store.range_totals import LANDMARKS, TALLIES, tallied_files
from ranktape.util.queries import load_definitions, load_query

_READ_OPTIONS = "union_by_name = true, hive_partitioning = false"  # a folder may be "lr=0.1"
TIME_COLUMNS = ("start_ns", "end_ns", "enqueued_ns", "gpu_start_ns", "whole_after_ns")
_WORDS = re.compile(r"'[^']*+'|--.*|(\w+)")  # outside text and comments
NARROWED_TABLES = (schema.RANGES, schema.KERNELS, schema.MEMOPS, schema.GPU_RANGES)


def connect_empty(scratch: Path, **settings: str) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(
        config={
            # ranktape never reaches for the network by itself.
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,  # the system has one, which costs us no memory
            "temp_directory": str(scratch / "spill"),
            **settings,
        }
    )
    connection.execute("set enable_progress_bar = false")
    return connection


class Database:
    """A connection that creates each table, view and macro when a query first names it.

    Creating a view reads the footers of all its files, and most commands need few of them.
    """

    def __init__(self, origin: Origin, scratch: Path, **settings: str) -> None:
        self.connection = connect_empty(scratch, **settings)
        # Or each slice of a long job would parse the footers of all its row groups again.
        self.connection.execute("set parquet_metadata_cache = true")
        self._undefined = _definitions(origin, scratch)

    def define_for(self, query: str) -> None:
        if self._undefined:
            for name in dict.fromkeys(_WORDS.findall(query)):
                self._define(name)

    def define_all(self) -> None:
        for name in list(self._undefined):
            self._define(name)

    def _define(self, name: str) -> None:
        if statement := self._undefined.pop(name, None):
            try:
                self.define_for(statement)
                self.connection.execute(statement)
            except BaseException:
                self._undefined[name] = statement
                raise


def macros(communication_kernels: Iterable[str]) -> dict[str, str]:
    """By name, the statement that creates each macro."""
    names = _text_literal(json.dumps([*communication_kernels]))
    return load_definitions("store", "macros", communication_kernels=names)


def _definitions(origin: Origin, scratch: Path) -> dict[str, str]:
    """By name, the statement that creates each thing that queries may read."""
    found = macros(origin.communication_kernels)
    for table in schema.TABLES:
        if table.name in origin.small_tables:
            found[table.name] = _filled(table, origin.small_tables[table.name])
    for table, rows in _sources(origin, scratch):
        query = with_rank_and_clock(table, rows, origin.processes)
        found[table.name] = f"create view {table.name} as {query}"
    if schema.CONTEXT_SWITCHES in origin.views:
        found |= load_definitions("store", "thread_states")
    if schema.EVENT_COUNTS in origin.views:
        found |= load_definitions("store", "rank_processes")
    return found | total_macros(origin.files, scratch, origin.processes)


def total_macros(files: list[TableFile], scratch: Path, processes: Rows) -> dict[str, str]:
    """The statements that create the macros of range_totals.py."""
    derived, plain = tallied_files(files)
    if not derived:
        return load_definitions("store", "untallied")
    sources = {"tallies": TALLIES, "landmarks": LANDMARKS, "plain": schema.RANGES}
    queries = {
        name: with_rank_and_clock(table, stored_rows(table, derived + plain, scratch), processes)
        for name, table in sources.items()
    }
    return load_definitions("store", "tallied", **queries)


def _sources(origin: Origin, scratch: Path) -> list[tuple[schema.Table, str]]:
    # These need what other parts hold, so they are completed now.
    completed = []
    if any(row["role"] == "sampler" for row in origin.processes):
        completed.append(schema.METRICS)
    if any(file.table == schema.PROCESS_GROUPS.name for file in origin.files):
        completed += [schema.PROCESS_GROUPS, schema.COLLECTIVES]
    host_samplers, sources = origin.host_samplers, []
    for table in origin.views:
        rows = stored_rows(table, origin.files, scratch)
        if host_samplers and table in (schema.METRICS, schema.SAMPLES, schema.CONTEXT_SWITCHES):
            pairs = ", ".join(
                f"({int(key)}, {_text_literal(it)})" for key, it in host_samplers.items()
            )
            rows = load_query("store", "from_host_sampler", rows=rows, samplers=pairs)
        if table in completed:
            rows = load_query("store", table.name, rows=rows)
        sources.append((table, rows))
    return sources


def _text_literal(text: str) -> str:
    return "'" + text.encode(errors="backslashreplace").decode().replace("'", "''") + "'"


def _filled(table: schema.Table, rows: list[dict[str, Any]]) -> str:
    """The rows go in as one JSON literal, since a parameter makes DuckDB load NumPy."""
    structure = json.dumps([{column.name: column.type for column in table.stored}])
    content = json.dumps(rows).replace("'", "''")
    rows_as_structs = f"from_json('{content}', '{structure}')"
    return (
        f"create or replace table {table.name} as select unnest({rows_as_structs}, max_depth := 2)"
    )


def stored_rows(table: schema.Table, files: Iterable[TableFile], scratch: Path) -> str:
    """A query for the table as it is stored. A column that its files lack is null."""
    paths = defaultdict(list)
    for file in files:
        if file.table == table.name:
            paths[file.superseded, file.cycle].append(path_literal(file.path, scratch))
    nulls = ", ".join(f'null::{column.type} as "{column.name}"' for column in table.stored)
    sources = [f"select {nulls} where false"]
    for (superseded, cycle), literals in paths.items():
        source = f"from read_parquet([{', '.join(literals)}], {_READ_OPTIONS})"
        if superseded:
            source += f" where process_id not in ({', '.join(str(int(p)) for p in superseded)})"
        sources.append(_as_of_first_cycle(table, source, cycle) if cycle else source)
    return " union all by name ".join(sources)


def _as_of_first_cycle(table: schema.Table, source: str, cycle: Cycle) -> str:
    changed = f"{int(cycle.process_id)}::bigint as process_id"
    if table == schema.RANGES:  # each file counts its ranges from 1
        changed += f", range_id + {cycle.number << 32} as range_id"
    if table == schema.TENSORS:  # the gap says that events between the files are missing
        changed += f", seq + {cycle.number << 32} as seq"
    return f"select * replace ({changed}) {source}"


def _shift(processes: Rows, time: str) -> str:
    """What puts a time on the job's clock. It is left out where it would change nothing."""
    if any(row.get("clock_drift_ppm") for row in processes):
        since_start = f"{time} + p.clock_offset_ns - p.start_ns"
        return f" + p.clock_offset_ns + (({since_start}) * p.clock_drift_ppm / 1e6)::bigint"
    return " + p.clock_offset_ns" if any(row["clock_offset_ns"] for row in processes) else ""


def with_rank_and_clock(
    table: schema.Table, rows: str, processes: Rows, condition: str = "true"
) -> str:
    """Gives stored rows their ranks, and the job's clock. `condition` sees `rows` as stored."""
    columns = [f'p."{column.name}"' for column in schema.FROM_PROCESS]
    for column in table.stored:
        value = f'rows."{column.name}"'
        shift = _shift(processes, value) if column.name in TIME_COLUMNS else ""
        columns.append(f'{value}{shift} as "{column.name}"')
    source = f"({rows}) as rows join processes as p using (process_id)"
    return f"select {', '.join(columns)} from {source} where {condition}"


def path_literal(path: Path, scratch: Path) -> str:
    """DuckDB takes a path as a pattern, and only as UTF-8; a link gives it a plain one."""
    text = path.absolute().as_posix()
    if re.search("[\\\\\ud800-\udfff]", text):
        link = scratch / f"link-{hashlib.sha256(os.fsencode(text)).hexdigest()}.parquet"
        with contextlib.suppress(FileExistsError):
            link.symlink_to(path.absolute())
        text = link.as_posix()
    return "'" + re.sub(r"[*?\[]", r"[\g<0>]", text).replace("'", "''") + "'"
