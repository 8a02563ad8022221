"""Narrows a query to some processes, a stretch of one, or landmarks, so that the rest is not read.

A plain filter on processes still opens every file of the job. One on time skips no row groups, once
the views move times onto the job's clock.
"""

import re
from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING

from ranktape.store import database, schema
from ranktape.store.layout import Rows
from ranktape.store.run import Run
from ranktape.util.queries import Row
from ranktape.util.times import NEVER

if TYPE_CHECKING:
    import pyarrow as pa

_OPENING = re.compile(r"(?:\s*--.*\n)*\s*(with\s)?", re.IGNORECASE)
_ROUNDING_NS = 1000


def of_processes(process_ids: Iterable[int]) -> str:
    """A condition for a query."""
    listed = ", ".join(str(int(process_id)) for process_id in process_ids)
    return f"process_id in ({listed})" if listed else "false"


def only_of(run: Run, query: str, process_ids: Collection[int]) -> str:
    """In the query, `ranges`, `kernels`, `memops` and `gpu_ranges` then hold only their rows."""
    return _on_own_files(run, query, _clocks(run, process_ids), "true", "true")


def narrowed(
    run: Run,
    query: str,
    process_ids: Collection[int],
    first_ns: int,
    last_ns: int,
    overlapping: bool = False,
) -> str:
    """Like `only_of`, for the rows with `first_ns <= start_ns < last_ns`.

    `overlapping` adds those still under way.
    """
    clocks = _clocks(run, process_ids)

    def stored(clock: Row, time_ns: int, side: int) -> int:
        drift = (clock["clock_drift_ppm"] or 0) / 1e6
        since_ns = time_ns - (clock["start_ns"] or 0)
        unmoved_ns = time_ns - clock["clock_offset_ns"] - round(since_ns * drift / (1 + drift))
        return int(max(-NEVER, min(unmoved_ns + side * _ROUNDING_NS, NEVER)))

    def between(prefix: str, first: int, last: int) -> str:
        start, end = f"{prefix}start_ns", f"{prefix}end_ns"
        since = f"({end} >= {first} or {end} is null)" if overlapping else f"{start} >= {first}"
        return f"{since} and {start} < {last}"

    first, last = int(first_ns), int(last_ns)
    earliest = min((stored(clock, first, -1) for clock in clocks), default=first)
    latest = max((stored(clock, last, 1) for clock in clocks), default=last)
    roughly = between("rows.", earliest, latest)
    return _on_own_files(run, query, clocks, roughly, between("", first, last))


def _clocks(run: Run, process_ids: Collection[int]) -> Rows:
    wanted = set(process_ids)
    return [row for row in run.origin.processes if row["process_id"] in wanted]


def _on_own_files(run: Run, query: str, clocks: Rows, as_stored: str, as_placed: str) -> str:
    owners = {clock["process_id"] for clock in clocks}
    files = [
        file
        for file in run.origin.files
        if file.owners is None or not owners.isdisjoint(file.owners)
    ]

    def own_rows(table: schema.Table) -> str:
        rows = database.stored_rows(table, files, run.scratch)
        with_rank_and_clock = database.with_rank_and_clock(
            table, rows, clocks, f"{of_processes(owners)} and {as_stored}"
        )
        return f"{table.name} as not materialized (from ({with_rank_and_clock}) where {as_placed})"

    named = [
        narrowed_table
        for narrowed_table in database.NARROWED_TABLES
        if re.search(rf"\b{narrowed_table.name}\b", query)
    ]
    return _with(", ".join(map(own_rows, named)), query) if named else query


def needs_only_landmarks(ask: "Callable[[str], pa.Table]", query: str) -> bool:
    """Of a query that picks rows of `ranges` by their names. False if nothing would be gained."""
    if not ask("from bulk_names() limit 1").num_rows:
        return False
    return not ask(_with("ranges as (from bulk_names())", query)).num_rows


def on_landmarks(query: str) -> str:
    return _with("ranges as not materialized (from landmarks())", query)


def _with(tables: str, query: str) -> str:
    opening = _OPENING.match(query)
    assert opening
    return f"with {tables}{',' if opening[1] else ''}\n{query[opening.end() :]}"
