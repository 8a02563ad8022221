"""Queries what a timeline shows, a time slice at a time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.analysis.timeline.catalog import TrackGroup
from ranktape.analysis.timeline.rows import MAX_DEPTHS
from ranktape.arrays.grouping import IntArray, largest_by
from ranktape.model.collectives.calls import NAMES
from ranktape.model.collectives.job import matched_collectives
from ranktape.model.collectives.waits import MatchedCollectives
from ranktape.model.steps.phases import MARKED, counts_as, phase_query
from ranktape.store.pushdown import narrowed, of_processes
from ranktape.store.run import Run
from ranktape.store.time_slices import TimeSlice
from ranktape.util.queries import load_query
from ranktape.util.times import NEVER

_LONGEST_LABEL = 200
_SHORTEST_TIMEOUT_NS = 10**9
_METRIC_REACH_NS = 2 * 10**9  # how far beyond a slice a metric's next value is sought
_OWN_LABELS = {"asleep": "asleep", "call": "in the framework", "zero_grad": "zero_grad"}
_LABELS = [_OWN_LABELS.get(phase, counts_as(phase)) for phase in MARKED]
_CATEGORIES = [phase if phase in ("asleep", "call") else counts_as(phase) for phase in MARKED]


def timeline_query(name: str, /, **fragments: object) -> str:
    fragments = {"on_hosts": "true", "more": "", "never": NEVER, **fragments}
    return load_query("analysis.timeline", name, **fragments)


def phases_query(source: str) -> str:
    """The phases among the ranges of `source`. The one that gets the time lies on top."""
    depths = list(reversed(range(len(MARKED))))
    described = {"labels": _LABELS, "categories": _CATEGORIES, "depths": depths}
    return timeline_query("phases", source=source, phase_ranges=phase_query("true"), **described)


def samples_query(condition: str, name: str = "samples", **more: object) -> str:
    timed = timeline_query("timed_samples", condition=condition, deepest=MAX_DEPTHS)
    return timeline_query(name, timed=timed, **more)


def labelled(events: str, condition: str = "true") -> str:
    columns = f"* replace (left(name, {_LONGEST_LABEL}) as name)"
    return f"select {columns} from ({events}) where {condition}"


def waits_end_ns(matched: MatchedCollectives) -> IntArray:
    """A long call that lacks a member which its group's others have waited until its timeout."""
    calls = matched.calls
    in_vain = calls.end_ns - calls.start_ns > _SHORTEST_TIMEOUT_NS
    if in_vain.any():
        groups = np.unique(calls.channel, return_inverse=True)[1]
        in_vain &= matched.members < largest_by(groups, matched.members)[groups]
    return np.where(in_vain, calls.end_ns, matched.latest_ns)


@dataclass(frozen=True)
class FetchedSlice:
    stacked: list[pa.Table]  # whose depths are still to be found
    phases: pa.Table
    samples: pa.Table
    metrics: pa.Table
    own: TimeSlice  # what began before it belongs to another slice, and only gives depths


class Fetcher:
    def __init__(self, run: Run, lock: AbstractContextManager[Any]) -> None:
        self._run, self._lock = run, lock

    @property
    def matched(self) -> MatchedCollectives:
        with self._lock:
            return matched_collectives(self._run, None)

    def fetch(
        self,
        process_ids: list[int],
        slices: list[TimeSlice],
        in_full: list[int] | None,
        resumes: bool = False,
    ) -> Iterator[FetchedSlice]:
        """The slices adjoin. Only the processes `in_full` get all tracks.

        The first slice also has what began before it, which is its own unless it `resumes` after
        another. The next slice is fetched while the caller works on this one.
        """
        with ThreadPoolExecutor(1) as pool:
            under_way = None
            for time_slice in slices:
                earlier = under_way
                own = time_slice if earlier or resumes else TimeSlice(end_ns=time_slice.end_ns)
                under_way = pool.submit(
                    self._fetch, process_ids, time_slice, not earlier, own, in_full
                )
                if earlier:
                    yield earlier.result()
            if under_way:
                yield under_way.result()

    def _fetch(
        self,
        process_ids: list[int],
        time_slice: TimeSlice,
        is_first: bool,
        own: TimeSlice,
        in_full: list[int] | None,
    ) -> FetchedSlice:
        start_ns, end_ns = time_slice.start_ns, time_slice.end_ns
        condition = f"{of_processes(process_ids)} and {time_slice.condition(overlapping=is_first)}"
        owned = f"{condition} and {own.condition()}"
        detailed = "true" if in_full is None else of_processes(in_full)
        around = TimeSlice(
            max(start_ns - _METRIC_REACH_NS, own.start_ns), end_ns + _METRIC_REACH_NS
        )
        near = f"{of_processes(process_ids)} and {detailed} and {around.condition()}"
        events = labelled(timeline_query("events", on_hosts=detailed), condition)
        with self._lock:
            events, ranges = (
                narrowed(self._run, query, process_ids, start_ns, end_ns, is_first)
                for query in (events, f"from ranges where {owned}")
            )
        return FetchedSlice(
            [self.ask(events), *self.steps_and_collectives(process_ids, time_slice, is_first)],
            self.ask(phases_query(ranges)),
            self.ask(samples_query(f"{owned} and {detailed}")),
            self.ask(timeline_query("metrics", near=near, condition=owned)),
            own,
        )

    def ask(self, query: str) -> pa.Table:
        with self._lock:
            return self._run.sql(query).to_arrow()

    def steps_and_collectives(
        self, process_ids: list[int], time_slice: TimeSlice, is_first: bool
    ) -> list[pa.Table]:
        condition = f"{of_processes(process_ids)} and {time_slice.condition(overlapping=is_first)}"
        return [
            self.ask(timeline_query("steps", condition=condition)),
            self.ask(timeline_query("unfinished_collectives", condition=condition)),
            self.collectives(process_ids, time_slice.start_ns, time_slice.end_ns, is_first),
        ]

    def collectives(
        self, process_ids: list[int], start_ns: int, end_ns: int, is_first: bool
    ) -> pa.Table:
        """Each call as its wait for the last rank, and then its transfer."""
        matched, calls = self.matched, self.matched.calls
        is_within = (calls.end_ns >= start_ns) & (calls.start_ns < end_ns)
        own = np.flatnonzero(is_within & np.isin(calls.process_id, process_ids))
        latest_ns = waits_end_ns(matched)
        has_waited = latest_ns[own] > calls.start_ns[own]
        waiting, own = own[has_waited], own[~has_waited | (calls.end_ns[own] > latest_ns[own])]
        both = np.concatenate((waiting, own))
        parts = np.where(matched.depends[own], 1 + matched.is_last[own], 3)
        parts = np.concatenate((np.zeros(len(waiting), np.int64), parts))
        endings = pa.array([" (waiting)", " (transfer)", " (transfer)", ""])
        starts = np.concatenate((calls.start_ns[waiting], latest_ns[own]))
        ends = np.concatenate((latest_ns[waiting], calls.end_ns[own]))
        drawn = pa.table(
            {
                "process_id": calls.process_id[both],
                "track": np.full(len(both), TrackGroup.COLLECTIVES),
                **dict.fromkeys("ab", np.zeros(len(both), np.int64)),
                "category": pa.array(["wait", "transfer", "last", "communication"]).take(parts),
                "name": pc.binary_join_element_wise(
                    pa.array(NAMES).take(calls.name[both]), endings.take(parts), ""
                ),
                "start_ns": starts,
                "end_ns": ends,
                "correlation_id": matched.collective[both] + 1,
            }
        )
        return drawn.filter(((ends if is_first else starts) >= start_ns) & (starts < end_ns))
