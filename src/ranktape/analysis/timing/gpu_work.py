"""One GPU's work, with the call that launched each item."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranktape.ingest.arrays import Flags, Numbers, groups_of
from ranktape.ingest.training.intervals import NOTHING, Intervals


class Kind(enum.IntEnum):
    COMPUTE = 0
    COMMUNICATION = 1
    COPY = 2


@dataclass(frozen=True)
class Work:
    """In order of start."""

    device: int
    kinds: Numbers
    spans: Intervals
    launches: Intervals  # where the launch was lost, the call before it
    has_launch: Flags

    def of(self, kind: Kind) -> Intervals:
        return self.spans[self.kinds == kind]

    def gaps(self, counted: Flags) -> tuple[Intervals, Intervals]:
        """The gaps between the counted items, and the launch of the item that ends each."""
        spans = self.spans[counted]
        gaps = Intervals(np.maximum.accumulate(spans.ends)[:-1], spans.starts[1:])
        is_gap = gaps.ends > gaps.starts
        return gaps[is_gap], self.launches[np.flatnonzero(counted)[1:][is_gap]]

    def done_by(self, host_times: Numbers) -> Numbers:
        """When the GPU had finished all that was launched up to each time."""
        is_compute = self.kinds == Kind.COMPUTE
        launched = self.launches.starts[is_compute]
        order = np.argsort(launched, kind="stable")
        done = np.append(-1, np.maximum.accumulate(self.spans.ends[is_compute][order]))
        return np.maximum(host_times, done[np.searchsorted(launched[order], host_times)])


def work_by_device(rows: dict[str, Any], calls: dict[str, Any] | None) -> Iterator[Work]:
    spans = Intervals(rows["start_ns"], rows["end_ns"])
    launches, has_launch = Intervals(spans.starts, spans.starts), np.zeros(len(spans), bool)
    if calls is not None:
        known, wanted = calls["correlation_id"], rows["correlation_id"]
        places = np.searchsorted(known, wanted).clip(max=len(known) - 1)
        has_launch = known[places] == wanted
        # Correlation ids count up, so a lost launch came after the call with the id below.
        places = np.where(has_launch | (known[places] < wanted), places, (places - 1).clip(min=0))
        starts = np.where(
            wanted > 0, np.minimum(calls["start_ns"][places], spans.starts), spans.starts
        )
        launches = Intervals(starts, np.where(has_launch, calls["end_ns"][places], starts))
    for own in groups_of(rows["device"]):
        device = int(rows["device"][own[0]])
        yield Work(device, rows["kind"][own], spans[own], launches[own], has_launch[own])


def time_in_cuda(rows: dict[str, Any], calls: dict[str, Any] | None, tid: int | None) -> Intervals:
    """Of the threads that launch. A watchdog's calls hold up nothing."""
    if calls is None:
        return NOTHING
    launching = np.unique(calls["tid"][np.isin(calls["correlation_id"], rows["correlation_id"])])
    is_counted = calls["may_wait"] & (np.isin(calls["tid"], launching) | (calls["tid"] == tid))
    return Intervals(calls["start_ns"], calls["end_ns"])[is_counted]
