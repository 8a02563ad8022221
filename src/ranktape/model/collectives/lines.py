"""A straight line through the differences between two clocks."""

from dataclasses import dataclass

import numpy as np

from ranktape.arrays.grouping import IntArray, spread

_MIN_FOR_DRIFT = 6
_MAX_DRIFT = 1e-3  # NTP slews a clock by at most half of this
_RESOLUTION_NS = 2000


@dataclass(frozen=True)
class Line:
    """Whole numbers, since a double cannot hold nanoseconds since 1970."""

    offset_ns: int = 0
    drift: float = 0
    origin_ns: int = 0

    def at(self, times: IntArray) -> IntArray:
        drifted: IntArray = np.rint(self.drift * (times - self.origin_ns)).astype(np.int64)
        return self.offset_ns + drifted


def fit_line(times: IntArray, differences: IntArray) -> Line:
    """Outliers do not move it, and it has a drift only where that exceeds the scatter."""
    order = np.argsort(times, kind="stable")
    middle, half = len(order) // 2, len(order) // 2
    origin_ns, base_ns = int(times[order[middle]]), int(np.sort(differences)[middle])
    x, y = (times[order] - origin_ns).astype(float), (differences[order] - base_ns).astype(float)
    drift = 0.0
    if len(x) >= _MIN_FOR_DRIFT:
        slope = float(np.median((y[-half:] - y[:half]) / np.maximum(x[-half:] - x[:half], 1)))
        scatter = spread(y - slope * x) + _RESOLUTION_NS
        if abs(slope) < _MAX_DRIFT and abs(slope) * (x[-1] - x[0]) > 3 * scatter:
            drift = slope
    return Line(base_ns + round(float(np.median(y - drift * x))), drift, origin_ns)
