"""Writes the tallies and landmarks of a draft's ranges. See store/range_totals.py."""

import contextlib

import duckdb
import pyarrow as pa

from ranktape.store import database
from ranktape.store.range_totals import LANDMARKS, TALLIES
from ranktape.store.schema import RANGES
from ranktape.store.segment_writer import TableWriter
from ranktape.util.queries import load_query
from ranktape.util.scratch import temporary_folder

MIN_RANGES = 500_000  # fewer are read quickly enough

_LANDMARK_SHARE = 0.02
_MAX_NAMES = 50_000  # where each call has a name of its own, tallies would save nothing


def write_tallies(writer: TableWriter, ranges: int) -> None:
    if ranges < MIN_RANGES:
        return
    own = [file for file in writer.finished_files() if file.path.stem == RANGES.name]
    with (
        temporary_folder() as scratch,
        database.connect_empty(scratch, memory_limit="256MB", threads="2") as sql,
        contextlib.suppress(duckdb.IOException, duckdb.OutOfMemoryException),
    ):
        sql.execute(f"create view ranges as {database.stored_rows(RANGES, own, scratch)}")
        sample = f"select count(distinct name) from (from ranges limit {2 * _MAX_NAMES})"
        if sql.sql(sample).fetchall()[0][0] > _MAX_NAMES:
            return
        query = load_query("importers.tape", "tallies", share=_LANDMARK_SHARE)
        sql.execute(f"create table tallies as {query}")
        landmarks = sql.sql(
            "from ranges where name in (select name from tallies where is_landmark)"
        )
        for batch in landmarks.to_arrow_reader(100_000):
            writer.write(LANDMARKS, pa.Table.from_batches([batch]))
        writer.write_even_if_empty(LANDMARKS, landmarks.limit(0).to_arrow_table())
        writer.write(TALLIES, sql.sql("from tallies").to_arrow_table())
