"""Moves times from a process's own clock onto the job's, as the views of its tables do."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.intervals import Intervals


@dataclass(frozen=True)
class JobClock:
    offset_ns: int
    drift_ppm: float
    start_ns: int  # on the job's clock, when the offset was just that

    @classmethod
    def of(cls, process: dict[str, Any]) -> "JobClock":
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


def clock_of(process: dict[str, Any]) -> str:
    """Two containers of one name may be on different machines, so each part has its own clock."""
    return f"{process['part']} {process['host'] if process['format'] == 'tape' else ''}"
