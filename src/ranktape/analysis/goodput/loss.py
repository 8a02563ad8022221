"""A piece of the wall time that was not productive."""

from dataclasses import dataclass, field, replace

import numpy as np

from ranktape.analysis.goodput import thresholds
from ranktape.analysis.goodput.periods import Periods
from ranktape.arrays.grouping import FloatArray
from ranktape.arrays.intervals import Intervals

ON_A_SLOW_LINK = "in transfers over a slow link"


@dataclass(frozen=True)
class Loss:
    kind: str  # as in the JSON report
    time_ns: float
    doing: str = ""
    where: str | None = None
    ranks: list[int] = field(default_factory=list)  # empty if all are alike
    count: int = 0  # how often it happened, where that is known
    is_avoidable: bool = True
    is_fixed: bool = False  # paid once, however long the job trains
    is_due_to_restart: bool = False  # lost work, and a later attempt's start


def within(total_ns: float, losses: list[Loss]) -> list[Loss]:
    """Losses on different ranks may overlap, and cannot add up to more than there was."""
    scale = min(max(total_ns, 0) / max(sum(loss.time_ns for loss in losses), 1), 1)
    return [replace(loss, time_ns=float(loss.time_ns * scale)) for loss in losses]


def where_of(
    periods: Periods, track: int, spans: Intervals, time_ns: float, phase: str | None = None
) -> str | None:
    if not is_large(periods, time_ns):
        return None
    return periods.stacks.where(*periods.thread(track), spans, time_ns, phase=phase)


def is_large(periods: Periods, time_ns: float) -> bool:
    return time_ns >= thresholds.MIN_NAMED * periods.known_ns


def odd_ranks(periods: Periods, times_ns: FloatArray) -> list[int]:
    """Those that took most of the longest time, if they are few. `times_ns` is by track."""
    is_long = times_ns > thresholds.MOSTLY * times_ns.max()
    stands_out = np.ptp(times_ns) > thresholds.MIN_MARKED_NS or not times_ns.all()
    return periods.matrix.ranks(is_long) if stands_out and is_long.mean() <= 0.5 else []
