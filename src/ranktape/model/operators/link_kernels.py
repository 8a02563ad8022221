"""Pairs a slice's GPU work with its calls. What is under way at its end is held over."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ranktape.arrays.grouping import BoolArray, IntArray
from ranktape.arrays.keys import at, find, first_by, key_of, sum_by
from ranktape.model.operators.names import Role
from ranktape.model.operators.nested_ranges import NestedRanges
from ranktape.model.operators.rank_processes import RankProcess
from ranktape.model.operators.work import WorkNames
from ranktape.util.times import NEVER

_CLOCK_SLACK_NS = 1_000_000_000  # by which a kernel may seem to start before its launch


@dataclass(frozen=True)
class LinkedCalls:
    """A slice's calls: the heads, then the launches outside any, then the work with no launch."""

    nested: NestedRanges
    work: pa.Table
    names: IntArray  # shape (work,): places in `WorkNames`
    launches: IntArray  # shape (work,): the launch's range, or -1
    heads: int  # how many of the calls are heads
    rows: IntArray  # shape (calls,): the call's range, or -1
    call_of_row: IntArray  # shape (ranges,)
    call_of_work: IntArray  # shape (work,)

    @property
    def first_work(self) -> IntArray:
        """The first piece of work of each call that is no head."""
        return first_by(self.call_of_work, np.arange(len(self.work)), len(self.rows))[self.heads :]

    def first_row(self, is_wanted: BoolArray) -> IntArray:
        return first_by(self.call_of_row, np.flatnonzero(is_wanted), len(self.rows))

    def total(self, is_counted: BoolArray, values: Any = 1) -> IntArray:
        return sum_by(np.where(is_counted, self.call_of_row, -1), values, len(self.rows))


class KernelLinker:
    def __init__(self, workers: list[RankProcess], names: WorkNames) -> None:
        self._workers, self._names = workers, names
        self._held_ranges: list[pa.Table] = []
        self._held_work: list[pa.Table] = []

    def link(self, ranges: pa.Table, work: pa.Table, cut_ns: int) -> LinkedCalls:
        ranges = pa.concat_tables([*self._held_ranges, ranges]).combine_chunks()
        work = pa.concat_tables([*self._held_work, work]).combine_chunks()
        nested = NestedRanges(ranges, self._workers)
        is_call, is_open = nested.roles == Role.CUDA_CALL, nested.ends >= cut_ns
        is_held = nested.nearest(nested.is_head & is_open) >= 0
        self._held_ranges = [nested.as_read(is_held | (is_open & ~is_call))]

        ids = nested.numbers("correlation_id")
        calls = np.flatnonzero(is_call & (ids >= 0))
        wanted = key_of(
            *(work[column].fill_null(-1).to_numpy() for column in ("process_id", "correlation_id"))
        )
        launches = at(calls, find(key_of(nested.processes[calls], ids[calls]), wanted), -1)
        may_follow = work["start_ns"].fill_null(0).to_numpy() >= cut_ns - _CLOCK_SLACK_NS
        waits = np.where(launches >= 0, at(is_held, launches, False), may_follow & (cut_ns < NEVER))
        self._held_work = [work.filter(waits)]
        work, launches = work.filter(~waits), launches[~waits]

        heads = np.flatnonzero(nested.is_head & ~is_held)
        heads = heads[np.lexsort((nested.starts[heads], nested.process_places[heads]))]
        owners = np.where(is_held, -1, nested.nearest(nested.is_head))
        found = launches[launches >= 0]
        strays = np.unique(found[owners[found] < 0])
        owners[strays] = strays
        rows = np.concatenate((heads, strays, launches[launches < 0]))
        places = np.full(len(nested) + 1, -1)
        places[rows[rows >= 0]] = np.arange(len(heads) + len(strays))
        call_of_work = at(places[owners], launches, -1)
        call_of_work[launches < 0] = np.flatnonzero(rows < 0)
        names = self._names.places(work)
        return LinkedCalls(
            nested, work, names, launches, len(heads), rows, places[owners], call_of_work
        )
