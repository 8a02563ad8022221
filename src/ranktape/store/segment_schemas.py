"""The Arrow schemas of the files in a segment."""

from dataclasses import fields

import pyarrow as pa

from ranktape.store.layout import PROCESSES_FILE
from ranktape.store.process import ChildEnd, Recorded
from ranktape.store.range_totals import LANDMARKS, TALLIES
from ranktape.store.schema import STORED_FOR_THE_MODEL, TABLES

_PROCESS_TYPES = {
    "lineage": pa.list_(pa.string()),
    "names_seen": pa.list_(pa.string()),
    "frameworks": pa.list_(pa.string()),
    "environment": pa.map_(pa.string(), pa.string()),
    "child_ends": pa.list_(pa.struct((field.name, pa.int64()) for field in fields(ChildEnd))),
    "alive": pa.bool_(),
    "has_only_stacks": pa.bool_(),
    "diagnostics": pa.list_(
        pa.struct([("code", pa.string()), ("detail", pa.string()), ("count", pa.int64())])
    ),
}
PROCESS_SCHEMA = pa.schema(
    (f.name, _PROCESS_TYPES.get(f.name, pa.int64() if f.type in (int, int | None) else pa.string()))
    for f in fields(Recorded)
)


def columns_of(file_stem: str) -> pa.Schema | None:
    """None for a table that only a newer release knows."""
    name = file_stem.partition(".")[0]
    known = (
        table.arrow
        for table in (*TABLES, *STORED_FOR_THE_MODEL, TALLIES, LANDMARKS)
        if table.name == name
    )
    return PROCESS_SCHEMA if name == PROCESSES_FILE else next(known, None)
