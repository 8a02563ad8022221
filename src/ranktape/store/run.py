"""An opened run, and the results of queries on it."""

import importlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb

from ranktape.parallel import Workers
from ranktape.store.cache import Lease
from ranktape.store.layout import Origin
from ranktape.store.preview import MAX_ROWS, rows_html
from ranktape.store.schema import DERIVED_TABLES, OPERATOR_TABLES, TABLES, Table
from ranktape.store.summaries import Summaries, digest, fingerprint
from ranktape.util.errors import RanktapeError
from ranktape.util.scratch import Scratch

if TYPE_CHECKING:
    import pyarrow as pa

_FRUGAL_MB, _FRUGAL_MB_PER_THREAD = 320, 64
_FILES = re.compile(r"read_parquet\(\[(?:'[^']*+'(?:, )?)++\]")

Made = TypeVar("Made")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except duckdb.CatalogException as error:
        tables = ", ".join(table.name for table in (*TABLES, *DERIVED_TABLES, *OPERATOR_TABLES))
        raise RanktapeError(f"the query failed: {error}\nThe tables are {tables}.") from None
    except duckdb.OutOfMemoryException as error:
        cause = str(error).partition("\n")[0]
        raise RanktapeError(
            f"the query failed: {cause}\nGive a larger --memory-limit, or free space in TMPDIR."
        ) from None
    except (duckdb.Error, UnicodeEncodeError) as error:
        advice = "\nIf the run was copied, copy it again." if ".parquet" in str(error) else ""
        raise RanktapeError(f"the query failed: {error}{advice}") from None


def _optional(library: str) -> ModuleType:
    try:
        return importlib.import_module(library)
    except ImportError as error:
        raise RanktapeError(
            f"to_{library}() needs {library} ({error}). Run: pip install {library}"
        ) from None


def _rows_of(relation: duckdb.DuckDBPyRelation | None) -> Iterator[tuple[Any, ...]]:
    if relation is not None:
        with _explained():
            yield from relation.iter_rows()


class Run:
    """One job's tables, as they were when it was opened. Made by `ranktape.open`."""

    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        scratch: Scratch,
        origin: Origin | None = None,
        workers: Workers | None = None,
        lease: Lease | None = None,
    ) -> None:
        self.origin, self.workers = origin or Origin(), workers or Workers()
        self._connection = connection
        self._scratch = scratch  # holds the tables of processes that are still running
        self._lease = lease
        self._underived: dict[str, Callable[[Run], None]] = {}  # by a pattern for their names
        self._summarise: Callable[[Run], str] | None = None
        self._summary: str | None = None
        self._is_closed = False

    def sql(
        self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> "Result":
        """Runs a DuckDB query. `parameters` fill its `?` or `$name` places."""
        if isinstance(parameters, str) or not isinstance(parameters, Sequence | Mapping | None):
            raise RanktapeError("parameters must be a list or a dict, even if there is only one.")
        words = _FILES.sub("", query)  # a folder may have a table's name
        for names in [it for it in self._underived if re.search(it, words, re.IGNORECASE)]:
            derive = self._underived.pop(names)
            try:
                derive(self)
            except BaseException:
                self._underived[names] = derive  # or the next query would find them empty
                raise
        with _explained():
            return Result(self, self._connection.sql(query, params=parameters))

    @cached_property
    def summaries(self) -> Summaries:
        """Those of the whole job, as it is on this clock and with these steps."""
        # A process that is still running has nothing stored, and the others never change.
        files = sorted(
            (file.table, fingerprint(file.path), sorted(file.superseded))
            for file in self.origin.files
        )
        key = digest(files, self.sql("from processes order by all").fetchall())
        return Summaries.of_files(self.origin.files, f"job-{key}", self.scratch)

    def stored(self, name: str, key: object, compute: Callable[[], Made]) -> Made:
        """What `compute` makes of the events, from the first command that asked for it.

        `key` has, as plain values, all that it depends on beside the job's tables and our code.
        """
        return self.summaries.get(f"{name}-{digest(key)}", compute)

    def stored_sql(
        self, query: str, parameters: Sequence[Any] | Mapping[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        """The rows of a query that reads many events and gives few rows."""
        return self.stored(
            "query", (query, parameters), lambda: self.sql(query, parameters).to_pylist()
        )

    @contextmanager
    def connection(self) -> Iterator[duckdb.DuckDBPyConnection]:
        """For the package's own use."""
        with _explained():
            yield self._connection

    @property
    def scratch(self) -> Path:
        """A folder that lasts until the run is closed."""
        return Path(self._scratch.name)

    def derive_on_demand(
        self, derive: Callable[["Run"], None] | None, tables: Sequence[Table] = DERIVED_TABLES
    ) -> None:
        """`derive` fills the tables before the first query that names one. None calls it off."""
        names = "|".join(rf"\b{table.name}\b" for table in tables)
        if derive is None:
            self._underived.pop(names, None)
            return
        for table in tables:
            columns = ", ".join(
                f'null::{column.type} as "{column.name}"' for column in table.columns
            )
            self._connection.execute(f"create view {table.name} as select {columns} where false")
        self._underived[names] = derive

    def add_table(self, name: str, rows: object) -> None:
        """Lets queries read anything that offers an Arrow stream."""
        with _explained():
            self._connection.register(name, rows)

    def column_types(self, query: str) -> dict[str, str]:
        with _explained():
            relation = self._connection.sql(query)
        return dict(zip(relation.columns, map(str, relation.types), strict=True))

    def frugally(self, work: Callable[[], Made]) -> Made:
        """Has large queries spill to the disk. Some cannot, and are then given the memory."""
        [(threads,)] = self.sql("select current_setting('threads')")
        most = self.workers.resources.query_bytes
        frugal = (_FRUGAL_MB + threads * _FRUGAL_MB_PER_THREAD) * 10**6
        self.limit_memory(frugal)
        try:
            return work()
        except RanktapeError as error:
            if not re.search("Out of Memory|No space left", str(error)) or (most and most < frugal):
                raise
        self.limit_memory(None)
        return work()

    def limit_memory(self, size_bytes: int | None) -> None:
        """Of queries, and never above what the user allows. None is just that."""
        sizes = [it for it in (size_bytes, self.workers.resources.query_bytes) if it]
        self.sql(f"set memory_limit = '{min(sizes)}B'" if sizes else "reset memory_limit")

    def summarise_with(self, summarise: Callable[["Run"], str]) -> None:
        """`summarise` gives HTML. It is called once, when a notebook first shows the run."""
        self._summarise = summarise

    def _repr_html_(self) -> str | None:
        if self._summary is None and self._summarise and not self._is_closed:
            self._summary = self._summarise(self)
        return self._summary

    def __repr__(self) -> str:
        if self._is_closed:
            return "<ranktape run, closed>"
        [(command, *counts)] = self.sql(
            """select (select any_value(command) from jobs where selected),
                   (select count(distinct rank) from processes), (select count(*) from ranges),
                   (select count(*) from kernels), (select count(*) from collectives)"""
        )
        nouns = ("rank", "range", "kernel", "collective")
        sizes = (
            f"{it:,} {noun}{'s' if it != 1 else ''}" for it, noun in zip(counts, nouns, strict=True)
        )
        return f"<ranktape run{f' of {command!r}' if command else ''}: {', '.join(sizes)}>"

    def close(self) -> None:
        self._is_closed = True
        self._connection.close()
        self._scratch.cleanup()
        if self._lease:
            self._lease.release()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Result:
    """A query's rows. Each reading runs the query again."""

    def __init__(self, run: Run, relation: duckdb.DuckDBPyRelation | None) -> None:
        self._run = run  # keeps it open for `ranktape.open(...).sql(...).fetchall()`
        self._relation = relation  # None for a statement that gives no rows
        self._unfetched = _rows_of(relation)

    @property
    def columns(self) -> list[str]:
        return [] if self._relation is None else list(self._relation.columns)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        yield from _rows_of(self._relation)

    def fetchall(self) -> list[tuple[Any, ...]]:
        return list(self)

    def fetchone(self) -> tuple[Any, ...] | None:
        """The next row, or None after the last. The other readings always give every row."""
        return next(self._unfetched, None)

    def to_pylist(self) -> list[dict[str, Any]]:
        columns = self.columns
        return [dict(zip(columns, row, strict=True)) for row in self]

    def to_arrow(self) -> "pa.Table":
        import pyarrow as pa

        with _explained():
            return pa.table({}) if self._relation is None else self._relation.to_arrow_table()

    def to_pandas(self) -> Any:
        """Integers with nulls stay integers: as floats, times would lose their last digits."""
        pandas = _optional("pandas")
        import pyarrow as pa

        table = self._for_frames()
        exact = {pa.int64(): pandas.Int64Dtype(), pa.int32(): pandas.Int32Dtype()}
        return table.to_pandas(types_mapper=exact.get)

    def to_polars(self) -> Any:
        return _optional("polars").from_arrow(self._for_frames())

    def _for_frames(self) -> "pa.Table":
        """DuckDB's sums of integers have 128 bits, and would become decimals."""
        import pyarrow as pa

        table = self.to_arrow()
        for place, field in enumerate(table.schema):
            if field.type == pa.decimal128(38, 0):
                with suppress(pa.ArrowInvalid):
                    table = table.set_column(place, field.name, table[place].cast(pa.int64()))
        return table

    def arrow_batches(self, rows: int = 50_000) -> "Iterator[pa.RecordBatch]":
        """For results that need not fit in memory."""
        if self._relation is not None:
            with _explained():
                yield from self._relation.to_arrow_reader(rows)

    def __repr__(self) -> str:
        return repr(self._relation)

    def _repr_html_(self) -> str | None:
        if self._relation is None:
            return None
        with _explained():
            return rows_html(self.columns, self._relation.limit(MAX_ROWS + 1).fetchall())
