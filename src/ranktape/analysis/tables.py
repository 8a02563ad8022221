"""Fills `steps` and the other tables that need the ranks' summaries joined, for every attempt."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ranktape.analysis.history.table import add_summarised_steps
from ranktape.analysis.summaries import phase_columns, unseen_columns
from ranktape.arrays.grouping import largest_by, numbered
from ranktape.model.breakdown.job import JobBreakdown, compute_breakdown
from ranktape.model.breakdown.step_matrix import align_steps
from ranktape.model.breakdown.tracks import RankTrack
from ranktape.model.collectives.calls import NAMES
from ranktape.store.run import Run
from ranktape.store.schema import STEPS, derived

Columns = dict[str, Any]  # a single value stands for a column that is all alike


def add_derived_tables(run: Run, target: Run) -> None:
    """Analyses `run`, and makes the tables in the connection of `target`."""
    attempts = run.sql("select distinct attempt from processes order by attempt").fetchall()
    breakdowns = [compute_breakdown(run, attempt) for (attempt,) in attempts]
    for table, rows_of in (
        (STEPS, _steps),
        (derived.STEP_TIMES, _step_times),
        (derived.COLLECTIVE_WAITS, _collective_waits),
        (derived.GPU_STEPS, _gpu_steps),
    ):
        found = (columns for breakdown in breakdowns for columns in rows_of(breakdown))
        parts = [table.arrow.empty_table(), *(_table(columns, table.arrow) for columns in found)]
        target.add_table("found_rows", pa.concat_tables(parts))
        target.sql(
            f"""create or replace table {table.name}_rows as
                select p.rank, p.attempt, p.pid, found_rows.*
                from found_rows join processes as p using (process_id)
                order by p.attempt, found_rows.start_ns;
                create or replace view {table.name} as from {table.name}_rows;
                drop view found_rows"""
        )
    # One process's steps may have several names, as those of Keras and of a loop of one's own do.
    target.sql(
        """update steps_rows set name = marks.name
           from (
               select process_id, step, arg_max(name, start_ns) as name
               from step_bounds group by all
           ) as marks
           where steps_rows.process_id = marks.process_id and steps_rows.step = marks.step"""
    )
    if target.origin.monitored:
        add_summarised_steps(target)


def _table(columns: Columns, schema: pa.Schema) -> pa.Table:
    count = len(columns["start_ns"])

    def column(values: Any, type_: pa.DataType) -> pa.Array:
        if not isinstance(values, np.ndarray):
            return pa.repeat(pa.scalar(values, type_), count)
        is_unknown = np.isnan(values) if values.dtype.kind == "f" else None
        return pa.array(values, mask=is_unknown).cast(type_, safe=False)

    return pa.table([column(columns[it.name], it.type) for it in schema], schema=schema)


def _times_of(track: RankTrack) -> Columns:
    """The columns that `steps` and `step_times` share."""
    lengths_ns = track.steps.ends - track.steps.starts
    by_category = track.timing.times.astype(np.int64)
    rounding_ns = lengths_ns - by_category.sum(axis=1)
    by_category[np.arange(len(by_category)), by_category.argmax(axis=1)] += rounding_ns
    times: Columns = {f"{name}_ns": time for name, time in phase_columns(by_category).items()}
    times |= dict.fromkeys(f"{name}_ns" for name in unseen_columns(track))
    return {
        "process_id": track.process_id,
        "step": track.marked.numbers,
        "start_ns": track.steps.starts,
        "end_ns": track.steps.ends,
        **times,
    }


def _steps(breakdown: JobBreakdown) -> Iterator[Columns]:
    for track in breakdown.pace_setters.values():
        marked = track.marked
        yield _times_of(track) | {"tid": marked.tid, "name": marked.mark, "source": marked.source}


def _step_times(breakdown: JobBreakdown) -> Iterator[Columns]:
    matrix = align_steps(breakdown)
    timed = dict(zip(map(id, matrix.tracks), matrix.places, strict=True)) if matrix else {}
    for track in breakdown.tracks:
        is_timed = np.isin(np.arange(len(track.steps)), timed.get(id(track), ()))
        yield _times_of(track) | {"device": track.device, "is_timed": is_timed}


def _collective_waits(breakdown: JobBreakdown) -> Iterator[Columns]:
    matches, calls = breakdown.matches, breakdown.matches.calls
    is_matched, own = matches.collective >= 0, matches.collective + 1
    in_order = np.full(len(calls), np.nan)
    in_order[is_matched] = numbered(own[is_matched], largest_by(own, calls.end_ns)[own[is_matched]])
    yield {
        **{name: getattr(calls, name) for name in ("process_id", "start_ns", "end_ns")},
        "name": np.array(NAMES)[calls.name],
        "collective": in_order,
        "members": matches.members,
        "is_last": matches.is_last,
        "wait_ns": np.where(is_matched, matches.wait_ns, np.nan),
        "transfer_ns": np.where(is_matched, matches.transfer_ns, np.nan),
        "bytes": np.where(calls.bytes >= 0, calls.bytes, np.nan),
        "bus_gb_per_s": matches.bus_bytes
        / np.where(matches.transfer_ns > 0, matches.transfer_ns, np.nan),
    }


def _gpu_steps(breakdown: JobBreakdown) -> Iterator[Columns]:
    for gpu in breakdown.gpus:
        yield {"process_id": gpu.process_id, "device": gpu.device, **gpu.steps}
