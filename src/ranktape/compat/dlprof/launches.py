"""The iteration report, which has a row for each launch and so is made in pieces."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ranktape.arrays.columns import for_each_distinct
from ranktape.arrays.grouping import as_arrays, runs_of
from ranktape.arrays.keys import find
from ranktape.compat.dlprof.profile import Profile
from ranktape.compat.dlprof.sheet import Sheet
from ranktape.util.queries import load_query

_LAUNCHES_PER_BATCH = 200_000
_COLUMNS = [
    *("Iteration", "Op ID", "Op Name", "Direction", "Op Type", "Kernel Name", "Device ID"),
    *("GPU Start Time (ns)", "GPU Duration (ns)", "API Call Start (ns)", "API Call Time (ns)"),
    *("Uses TC", "Grid X", "Grid Y", "Grid Z", "Block X", "Block Y", "Block Z", "Data Types"),
    *("Input Shapes", "Parameters", "Output Shapes", "Long Kernel Name"),
]


def iteration_report(profile: Profile) -> Sheet:
    columns = _COLUMNS + (["Rank"] if len({worker.rank for worker in profile.workers}) > 1 else [])
    return Sheet("Iteration Report", columns, _batches(profile, columns))


def _pieces(profile: Profile) -> Iterator[str]:
    query = f"""select coalesce(step, -1) as step, count(*) as launches from op_kernels
                where {profile.chosen} group by all order by all"""
    rows = as_arrays(profile.run.sql(query).to_arrow())
    steps = rows["step"]
    for run in runs_of(np.where(steps < 0, -1, np.cumsum(rows["launches"]) // _LAUNCHES_PER_BATCH)):
        first, last = steps[run.start], steps[run.stop - 1]
        yield "step is null" if first < 0 else f"step between {first} and {last}"


def _batches(profile: Profile, columns: list[str]) -> Iterator[pa.RecordBatch]:
    run = profile.run
    [(origin,)] = run.sql("select coalesce(min(start_ns), 0) from processes")
    nodes = run.sql("select node_id, op_id, name, pass, type from dlprof_nodes").to_arrow()
    names = run.sql("select name_key, short_name, name from op_work_names").to_arrow()
    for condition in list(_pieces(profile)):
        query = load_query("compat.dlprof", "iteration", condition=condition, origin=origin)
        for rows in run.sql(query).arrow_batches(25_000):
            short_name, long_name = _looked_up(names, rows["name_key"])
            cells = [rows["step"], *_looked_up(nodes, rows["node_id"]), short_name]
            cells += rows.columns[3 : rows.schema.get_field_index("dtypes")]
            cells += [for_each_distinct(rows["dtypes"], _dtypes)]
            cells += [for_each_distinct(rows["shapes"], _shapes), rows["product_arguments"]]
            cells += [pa.nulls(len(rows), pa.string()), long_name, rows["rank"]]
            yield pa.record_batch(cells[: len(columns)], columns)


def _looked_up(table: pa.Table, keys: pa.Array) -> list[pa.Array]:
    """`table`'s first column holds the keys. Only the rows in use become dictionaries."""
    used, places = np.unique(keys.to_numpy(), return_inverse=True)
    rows = table.take(find(table[0].to_numpy(), used))
    return [
        pa.DictionaryArray.from_arrays(places.astype(np.int32), column.combine_chunks())
        for column in rows.columns[1:]
    ]


def _items(text: str) -> list[object]:
    try:
        items = json.loads(text)
    except (ValueError, RecursionError):
        return []
    return items if isinstance(items, list) else []


def _dtypes(text: str) -> str:
    return "; ".join(str(item) for item in _items(text) if item)


def _shapes(text: str) -> str:
    """`[[32,3],[],[6]]` gives `<32, 3>; <6>`."""
    return "; ".join(str(item) for item in _items(text) if item).translate(
        str.maketrans("[]", "<>")
    )
