"""One GPU's work, with the call that launched each item."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ranktape.arrays.grouping import BoolArray, IntArray, groups_of, largest_by
from ranktape.arrays.intervals import Intervals, joined
from ranktape.util.times import NEVER

# Work that starts this soon after its launch, or after other work, was only waiting for its stream.
QUEUE_GAP_NS = 30_000


class Kind(enum.IntEnum):
    COMPUTE = 0
    COMMUNICATION = 1
    COPY = 2


@dataclass(frozen=True)
class Work:
    """In order of start."""

    device: int
    kinds: IntArray
    spans: Intervals
    launches: Intervals  # where the launch was lost, the call before it
    has_launch: BoolArray
    is_pageable: BoolArray  # a large copy from or to such memory

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, own: BoolArray | IntArray | slice) -> "Work":
        kinds, spans, launches = self.kinds[own], self.spans[own], self.launches[own]
        return Work(
            self.device, kinds, spans, launches, self.has_launch[own], self.is_pageable[own]
        )

    def of(self, kind: Kind) -> Intervals:
        return self.spans[self.kinds == kind]

    @cached_property
    def compute(self) -> Intervals:
        return self.of(Kind.COMPUTE).merged()

    @cached_property
    def busy(self) -> Intervals:
        return self.spans.merged()

    @cached_property
    def gaps(self) -> tuple[Intervals, Intervals]:
        """When nothing ran, and the launch of the item that ends each gap."""
        gaps = Intervals(np.maximum.accumulate(self.spans.ends)[:-1], self.spans.starts[1:])
        places = np.flatnonzero(gaps.ends > gaps.starts)
        return gaps[places], self.launches[places + 1]

    def done_by(self, host_times: IntArray) -> IntArray:
        """When the GPU had finished all that was launched before each time, or else -NEVER."""
        return self._done_by(host_times, self.spans.ends)

    def computed_by(self, host_times: IntArray) -> IntArray:
        """Likewise, of compute alone."""
        return self._done_by(
            host_times, np.where(self.kinds == Kind.COMPUTE, self.spans.ends, -NEVER)
        )

    def _done_by(self, host_times: IntArray, ends: IntArray) -> IntArray:
        order, launched = self._by_launch
        return np.append(-NEVER, np.maximum.accumulate(ends[order]))[
            launched.searchsorted(host_times)
        ]

    @cached_property
    def _by_launch(self) -> tuple[IntArray, IntArray]:
        order = np.argsort(self.launches.starts, kind="stable")
        return order, self.launches.starts[order]


def joined_work(*parts: Work) -> Work:
    """Of one device, each part after the one before."""
    if len(filled := [work for work in parts if len(work)]) == 1:
        return filled[0]
    return Work(
        parts[0].device,
        np.concatenate([work.kinds for work in parts]),
        joined(*(work.spans for work in parts)),
        joined(*(work.launches for work in parts)),
        np.concatenate([work.has_launch for work in parts]),
        np.concatenate([work.is_pageable for work in parts]),
    )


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
        ends = np.where(has_launch, calls["end_ns"][places], starts)
        # A graph's nodes count as launched a nanosecond apart.
        nodes = rows["node"] + largest_by(places, -rows["node"])[places]
        launches = Intervals(starts + nodes.clip(max=(ends - starts).clip(min=0)), ends)
    for own in groups_of(rows["device"]):
        device = int(rows["device"][own[0]])
        kinds, is_pageable = rows["kind"][own], rows["is_pageable"][own]
        yield Work(device, kinds, spans[own], launches[own], has_launch[own], is_pageable)
