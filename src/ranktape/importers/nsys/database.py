"""Reads an export's tables in slices, as Arrow arrays, and keeps what it can of a damaged one."""

import contextlib
import sqlite3
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import adbc_driver_manager as adbc
import adbc_driver_sqlite
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import as_utf8
from ranktape.importers.capture.files import Unreadable
from ranktape.importers.capture.sink import Sink

SLICE_ROWS = 120_000
_SMALLEST_ROW_BYTES = 8
# Otherwise SQLite refuses the whole of a file that is shorter than its header says.
_TOLERATE_A_CUT = "pragma writable_schema = on"

Slice = dict[str, pa.Array]
Made = TypeVar("Made")


def as_text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


class Database:
    def __init__(self, path: Path, sink: Sink, progress_bytes: int) -> None:
        is_own_copy = path.parent == sink.scratch
        # `immutable` takes no lock and makes no file beside the user's.
        self._uri = path.absolute().as_uri() + ("" if is_own_copy else "?mode=ro&immutable=1")
        self._sink = sink
        self._size = path.stat().st_size
        self._progress_bytes = progress_bytes
        self._pool = ThreadPoolExecutor(sink.threads)
        self._connection = sqlite3.connect(self._uri, uri=True)
        self._connection.text_factory = as_text
        try:
            self._connection.execute(_TOLERATE_A_CUT)
            self._columns = self._read_columns()
        except sqlite3.Error as error:
            self.close()
            raise Unreadable(f"is damaged ({error}). Copy or export it again") from None
        with path.open("rb") as file:
            header = file.read(32)
        if int.from_bytes(header[16:18]) * int.from_bytes(header[28:32]) > self._size:
            sink.note_cut()
        self._all_rows = sum(len(self._rowids(table)) for table in self._columns) or 1

    def _read_columns(self) -> dict[str, set[str]]:
        columns: dict[str, set[str]] = {}
        tables = "select name from sqlite_master where type = 'table'"
        for (table,) in self._connection.execute(tables).fetchall():
            with contextlib.suppress(sqlite3.Error):
                listing = "select name from pragma_table_info(?)"
                columns[table] = {
                    column for (column,) in self._connection.execute(listing, [table])
                }
        return columns

    def has(self, table: str, *columns: str) -> bool:
        return table in self._columns and self._columns[table] >= set(columns)

    def rows(self, query: str) -> list[dict[str, Any]]:
        """The rows of a query on small tables. A table that is absent gives none."""
        found = []
        try:
            cursor = self._connection.execute(query)
            names = [column[0] for column in cursor.description]
            for row in cursor:
                values = (as_text(value) if isinstance(value, bytes) else value for value in row)
                found.append(dict(zip(names, values, strict=True)))
        except sqlite3.OperationalError:
            pass
        except sqlite3.DatabaseError:
            self._sink.note_cut()
        return found

    def first_of(self, table: str, *columns: str) -> str | None:
        """An expression for the first of the columns that the table has and a row fills."""
        present = [f'"{column}"' for column in columns if self.has(table, column)]
        return f"coalesce({', '.join(present)})" if len(present) > 1 else next(iter(present), None)

    def read(
        self,
        table: str,
        convert: Callable[[Slice], Made],
        numbers: str,
        *,
        texts: Mapping[str, str | None] | None = None,
        computed: Mapping[str, str | None] | None = None,
        clauses: str = "where true",
        slice_rows: int = SLICE_ROWS,
    ) -> Iterator[Made]:
        """Converts slices on several threads, and yields the results in the table's order.

        `numbers` names integer columns. `texts` and `computed` give expressions for text and for
        numbers of any type. A column that the table lacks, or an expression of None, is null.
        """
        if table not in self._columns:
            return
        selected = {name: self.first_of(table, name) for name in numbers.split()}
        selected |= {
            name: source and f"cast({source} as blob)" for name, source in (texts or {}).items()
        }
        selected |= computed or {}
        listing = (
            ", ".join(f'{source} as "{name}"' for name, source in selected.items() if source)
            or "null"
        )
        query = f'select {listing} from "{table}" as source {clauses}'

        def work(rowids: range) -> list[Made]:
            made = []
            for rows in self._salvage(table, query, rowids):
                columns = {
                    name: rows[name].combine_chunks() if source else pa.nulls(len(rows), pa.int64())
                    for name, source in selected.items()
                }
                columns |= {name: _as_integers(columns[name]) for name in numbers.split()}
                columns |= {name: self._as_strings(columns[name]) for name in texts or {}}
                made.append(convert(columns))
            share = min(len(rowids) / self._all_rows, 1)
            self._sink.progress.advance(int(self._progress_bytes * share))
            return made

        under_way: deque[Future[list[Made]]] = deque()
        for rowids in self._slices(table, slice_rows):
            under_way.append(self._pool.submit(work, rowids))
            if len(under_way) > self._sink.threads:
                yield from under_way.popleft().result()
        while under_way:
            yield from under_way.popleft().result()

    def convert(
        self, table: str, write: Callable[[Slice], None], numbers: str, **more: Any
    ) -> None:
        """`read`, for slices that may be written in any order."""
        deque(self.read(table, write, numbers, **more), maxlen=0)

    def _rowids(self, table: str) -> range:
        """Empty for a table that has none. Past a cut, the last one can only be bounded."""
        bounds = [1, self._size // _SMALLEST_ROW_BYTES]
        quoted = table.replace('"', '""')
        for index, extreme in enumerate(("min", "max")):
            try:
                query = f'select {extreme}(rowid) from "{quoted}"'
                [(bounds[index],)] = self._connection.execute(query)
            except sqlite3.OperationalError:
                return range(0)
            except sqlite3.DatabaseError:
                self._sink.note_cut()
        if bounds[0] is None or bounds[1] is None:
            return range(0)
        return range(max(bounds[0], -(1 << 61)), min(bounds[1], 1 << 61) + 1)

    def _slices(self, table: str, slice_rows: int) -> list[range]:
        rowids = self._rowids(table)
        if not rowids:
            return [rowids]
        most_rows = min(len(rowids), self._size // _SMALLEST_ROW_BYTES)
        step = -(-len(rowids) // -(-most_rows // slice_rows))
        return [rowids[first : first + step] for first in range(0, len(rowids), step)]

    def _salvage(self, table: str, query: str, rowids: range) -> Iterator[pa.Table]:
        """Halves a slice that fails, until the damage is hemmed in."""
        bounds = f" and source.rowid >= {rowids.start} and source.rowid < {rowids.stop}"
        rows = self._fetch(query + (bounds if rowids else ""))
        if rows is not None:
            if rows.num_rows:
                yield rows
            return
        self._sink.note_cut()
        middle = len(rowids) // 2
        probes = (rowids[at] for at in (0, middle, -1) if middle)
        if any(self._fetch(f'select 1 from "{table}" where rowid = {probe}') for probe in probes):
            yield from self._salvage(table, query, rowids[:middle])
            yield from self._salvage(table, query, rowids[middle:])

    def _fetch(self, query: str) -> pa.Table | None:
        try:
            with (
                adbc_driver_sqlite.connect(self._uri) as database,
                adbc.AdbcConnection(database) as connection,
                adbc.AdbcStatement(connection) as statement,
            ):
                statement.set_sql_query(_TOLERATE_A_CUT)
                statement.execute_update()
                # The driver fixes each column's type by the first batch, so all must be in that.
                statement.set_options(**{"adbc.sqlite.query.batch_rows": str(2 * SLICE_ROWS)})
                statement.set_sql_query(query)
                return pa.RecordBatchReader.from_stream(statement.execute_query()[0]).read_all()
        except (adbc.Error, OSError, pa.ArrowInvalid):
            return None

    def _as_strings(self, column: pa.Array) -> pa.Array:
        try:
            return column.cast(pa.string())
        except pa.ArrowInvalid:
            encoded = column.dictionary_encode()
            texts, is_repaired = as_utf8(encoded.dictionary)
            self._sink.note("name_not_utf8", count=int(is_repaired.sum()))
            return texts.take(encoded.indices)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
        self._connection.close()


def _as_integers(column: pa.Array) -> pa.Array:
    """SQLite lets any cell hold any type. What is no number becomes null."""
    if pa.types.is_string(column.type) or pa.types.is_binary(column.type):
        is_number = pc.match_substring_regex(column, r"^-?\d{1,18}$")
        column = pc.if_else(is_number, column, None).cast(pa.string())
    return column.cast(pa.int64(), safe=False)
