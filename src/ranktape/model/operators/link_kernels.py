"""Pairs a slice's GPU work with its calls. What is under way at its end is held over."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ranktape.arrays.grouping import BoolArray, IntArray
from ranktape.arrays.keys import at, find, first_by, key_of, sum_by
from ranktape.model.operators.names import Role
from ranktape.model.operators.nest import Nest
from ranktape.model.operators.slices import Worker
from ranktape.model.operators.work import WorkNames
from ranktape.util.times import NEVER

_CLOCK_SLACK_NS = 1_000_000_000  # by which a kernel may seem to start before its launch


@dataclass(frozen=True)
class Settled:
    """Its calls are the heads, then the launches outside any, then the work with no launch."""

    nest: Nest
    work: pa.Table
    names: IntArray  # for each piece of work, in `WorkNames`
    launches: IntArray  # likewise, its row, or -1
    heads: int
    rows: IntArray  # for each call, or -1
    call_of_row: IntArray
    call_of_work: IntArray

    @property
    def first_work(self) -> IntArray:
        """For each call that is no head."""
        return first_by(self.call_of_work, np.arange(len(self.work)), len(self.rows))[self.heads :]

    def first_row(self, is_wanted: BoolArray) -> IntArray:
        return first_by(self.call_of_row, np.flatnonzero(is_wanted), len(self.rows))

    def total(self, is_counted: BoolArray, values: Any = 1) -> IntArray:
        return sum_by(np.where(is_counted, self.call_of_row, -1), values, len(self.rows))


class Settler:
    def __init__(self, workers: list[Worker], names: WorkNames) -> None:
        self._workers, self._names = workers, names
        self._held_ranges: list[pa.Table] = []
        self._held_work: list[pa.Table] = []

    def settle(self, ranges: pa.Table, work: pa.Table, cut_ns: int) -> Settled:
        ranges = pa.concat_tables([*self._held_ranges, ranges]).combine_chunks()
        work = pa.concat_tables([*self._held_work, work]).combine_chunks()
        nest = Nest(ranges, self._workers)
        is_call, is_open = nest.roles == Role.CUDA_CALL, nest.ends >= cut_ns
        is_held = nest.nearest(nest.is_head & is_open) >= 0
        self._held_ranges = [nest.as_read(is_held | (is_open & ~is_call))]

        ids = nest.numbers("correlation_id")
        calls = np.flatnonzero(is_call & (ids >= 0))
        wanted = key_of(
            *(work[it].fill_null(-1).to_numpy() for it in ("process_id", "correlation_id"))
        )
        launches = at(calls, find(key_of(nest.processes[calls], ids[calls]), wanted), -1)
        may_follow = work["start_ns"].fill_null(0).to_numpy() >= cut_ns - _CLOCK_SLACK_NS
        waits = np.where(launches >= 0, at(is_held, launches, False), may_follow & (cut_ns < NEVER))
        self._held_work = [work.filter(waits)]
        work, launches = work.filter(~waits), launches[~waits]

        heads = np.flatnonzero(nest.is_head & ~is_held)
        heads = heads[np.lexsort((nest.starts[heads], nest.process_places[heads]))]
        owners = np.where(is_held, -1, nest.nearest(nest.is_head))
        found = launches[launches >= 0]
        strays = np.unique(found[owners[found] < 0])
        owners[strays] = strays
        rows = np.concatenate((heads, strays, launches[launches < 0]))
        places = np.full(len(nest) + 1, -1)
        places[rows[rows >= 0]] = np.arange(len(heads) + len(strays))
        call_of_work = at(places[owners], launches, -1)
        call_of_work[launches < 0] = np.flatnonzero(rows < 0)
        names = self._names.places(work)
        return Settled(nest, work, names, launches, len(heads), rows, places[owners], call_of_work)
