"""Moves times from a process's own clock onto the job's, as the views of its tables do."""

from dataclasses import dataclass

import numpy as np

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.intervals import Intervals
from ranktape.store.capabilities import Capability
from ranktape.util.queries import Row


@dataclass(frozen=True)
class JobClock:
    offset_ns: int
    drift_ppm: float
    start_ns: int  # on the job's clock, when the offset was just that

    @classmethod
    def of(cls, process: Row) -> "JobClock":
        """`process` is a row of `processes`."""
        return cls(process["clock_offset_ns"], process["clock_drift_ppm"] or 0, process["start_ns"])

    @property
    def rate(self) -> float:
        """What a duration is multiplied by."""
        return 1 + self.drift_ppm / 1e6

    def times(self, own_ns: IntArray) -> IntArray:
        moved_ns = own_ns + self.offset_ns
        if self.drift_ppm:
            moved_ns += np.rint((moved_ns - self.start_ns) * self.drift_ppm / 1e6).astype(np.int64)
        return moved_ns

    def spans(self, own: Intervals) -> Intervals:
        return Intervals(self.times(own.starts), self.times(own.ends))


def host_clock_of(process: Row) -> str | None:
    """The host whose clock it read. A capture has an error of its own, whichever host it names."""
    return process["host"] if Capability.HOST_CLOCK in process["capabilities"] else None


def clock_of(process: Row) -> str:
    """Two containers of one name may be on different machines, so each part has its own clock."""
    return f"{process['part']} {host_clock_of(process) or ''}"
