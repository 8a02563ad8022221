"""A coarse picture of all of a large run, from one pass in DuckDB.

It counts every event, but sorts none. So short events get their depths from their kinds, and the
index replaces it slice by slice.
"""

from dataclasses import dataclass

import pyarrow as pa

from ranktape.analysis.timeline.fetching import (
    Fetcher,
    labelled,
    phases_query,
    samples_query,
    timeline_query,
)
from ranktape.store.pushdown import of_processes, only_of
from ranktape.store.run import Run
from ranktape.store.time_slices import ALL_TIME

_ON_A_STREAM = "device, stream"
# For each table, what the events of one row share, and what it takes from the longest of them.
_BINNED = {
    "ranges": ("tid, kind, depth", ("name", "detail")),
    "kernels": (_ON_A_STREAM, ("name",)),
    "memops": (_ON_A_STREAM, ("name",)),
    "gpu_ranges": (f"{_ON_A_STREAM}, kind", ("name",)),
    "thread_states": ("tid, name", ("cpu",)),
}
_UNREAD = """null::bigint as correlation_id, null::bigint as sequence_nr,
    null::integer as autograd_thread, null::text as style, null::text as domain"""


@dataclass(frozen=True)
class Overview:
    """`short` and `phases` have the `count`, `total` and `peak` of the events in each row."""

    bits: int  # a bin is 2**bits ns
    stacked: list[pa.Table]  # single events, whose depths are still to be found
    short: pa.Table
    phases: pa.Table
    samples: pa.Table
    metrics: pa.Table


def fetch_overview(run: Run, fetcher: Fetcher, process_ids: list[int], bits: int) -> Overview:
    """The caller holds the run's lock."""
    own = of_processes(process_ids)
    for table, (alike, kept) in _BINNED.items():
        of_longest = ", ".join(
            f"arg_max_null({it}, coalesce(end_ns - start_ns, 0)) as {it}" for it in kept
        )
        query = timeline_query(
            "binned", table=table, alike=alike, of_longest=of_longest, bits=bits, condition=own
        )
        run.add_table(f"binned_{table}", fetcher.ask(only_of(run, query, process_ids)))
    tables = ", ".join(f"{table} as (select *, {_UNREAD} from binned_{table})" for table in _BINNED)
    events = labelled(timeline_query("events", more=", is_long, count, total, peak"))
    events = f"with {tables} {events}"
    phases = f"""select phases.*, count, total, peak
        from ({phases_query(f"select *, {_UNREAD} from binned_ranges")}) as phases
        left join (select distinct on (process_id, start_ns, end_ns) * from binned_ranges)
            using (process_id, start_ns, end_ns)"""
    samples = f"""with samples as (
            from samples where {own} and outside_window is null
            qualify row_number() over (partition by process_id, tid, kind, start_ns >> {bits}) = 1
        ) from ({samples_query("true")})"""
    metrics = f"""with metrics as (
            select process_id, pid, sampled_pid, device, name, unit, min(start_ns) as start_ns,
                avg(value) as value
            from metrics where {own} and isfinite(value)
            group by process_id, pid, sampled_pid, device, name, unit, start_ns >> {bits}
        ) from ({timeline_query("metrics", near="true", condition="true")})"""
    long = fetcher.ask(f"select * exclude (count, total, peak) from ({events}) where is_long")
    return Overview(
        bits,
        [long, *fetcher.steps_and_collectives(process_ids, ALL_TIME, is_first=True)],
        *map(fetcher.ask, (f"from ({events}) where not is_long", phases, samples, metrics)),
    )
