"""How a table is described, and the columns that several share."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Column:
    name: str
    type: str  # DuckDB's name for it
    meaning: str
    repeats: bool = False  # text that Arrow keeps as a dictionary


@dataclass(frozen=True)
class Table:
    name: str
    meaning: str
    stored: tuple[Column, ...]
    per_process: bool = True  # kept as Parquet under a process_id; else worked out when opened

    @property
    def columns(self) -> tuple[Column, ...]:
        return (*FROM_PROCESS, *self.stored) if self.per_process else self.stored

    @cached_property
    def arrow(self) -> "pa.Schema":
        # Imported late: loading Arrow takes longer than a query on converted tables.
        from ranktape.store.arrow_types import arrow_schema

        return arrow_schema((column.name, column.type, column.repeats) for column in self.stored)


def integer(name: str, meaning: str) -> Column:
    return Column(name, "bigint", meaning)


def small(name: str, meaning: str) -> Column:
    return Column(name, "integer", meaning)


def repeated(name: str, meaning: str) -> Column:
    return Column(name, "varchar", meaning, repeats=True)


def text(name: str, meaning: str) -> Column:
    return Column(name, "varchar", meaning)


RANK = small("rank", "The process's rank; a helper's is its parent's; null outside any rank")
ATTEMPT = small("attempt", "0, then one more each time the job started its ranks again")
PID = integer("pid", "Process id, which may repeat across hosts and after `exec`")
PROCESS = integer("process_id", "Unique to a process; joins `processes`")
TID = integer("tid", "Thread id")
START = integer("start_ns", "Start, in nanoseconds since 1970 on the job's clock")
END = integer("end_ns", "End; null if it never ended")
DEVICE = small("device", "The process's number for the GPU; joins `devices`")
CORRELATION = integer("correlation_id", "Shared, within a process, by a call and its GPU work")
SAMPLED_PID = integer(
    "sampled_pid", "The process that was sampled from outside, which may have no tape"
)

# A rank may depend on what other parts hold, so these are joined in when a run is opened.
FROM_PROCESS = (RANK, ATTEMPT, PID)
