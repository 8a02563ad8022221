"""Tells steady growth of memory from a warm-up, a single jump and a sawtooth."""

from dataclasses import dataclass

import numpy as np

from ranktape.analysis.memory import thresholds
from ranktape.arrays.grouping import FloatArray, IntArray


@dataclass(frozen=True)
class Trend:
    since_step: int
    last_step: int
    start_ns: int
    end_ns: int
    bytes_per_step: float
    last_bytes: float

    @property
    def grown_bytes(self) -> float:
        return self.bytes_per_step * (self.last_step - self.since_step)

    @property
    def bytes_per_ns(self) -> float:
        return self.grown_bytes / max(self.end_ns - self.start_ns, 1)


def least_growth(memory: str, level: FloatArray | float) -> FloatArray:
    least_bytes, share = thresholds.MIN_GROWTH["gpu" if memory == "gpu" else "other"]
    return np.maximum(least_bytes, share * np.asarray(level, np.float64))


def find_trend(
    memory: str, steps: IntArray, times_ns: IntArray, levels: FloatArray, least_ns: int = 0
) -> Trend | None:
    """Over the longest stretch that ends with the last reading. `steps` must ascend."""
    if len(steps) < thresholds.MIN_READINGS:
        return None
    length = float(steps[-1] - steps[0])
    span = length - max(thresholds.WARM_UP_STEPS, thresholds.WARM_UP_SHARE * length)
    while span >= thresholds.MIN_STEPS:
        own = slice(int(steps.searchsorted(steps[-1] - span)), None)
        shortest_ns = least_ns if span >= length / 2 else thresholds.MIN_PART_NS
        if times_ns[-1] - times_ns[own][0] < shortest_ns:
            break
        slope = _slope(memory, steps[own], levels[own], levels[: own.start].max(initial=0))
        if slope:
            first, start_ns = int(steps[own][0]), int(times_ns[own][0])
            return Trend(
                first, int(steps[-1]), start_ns, int(times_ns[-1]), slope, float(levels[-1])
            )
        span *= 0.7
    return None


def _slope(memory: str, steps: IntArray, levels: FloatArray, earlier_peak: float) -> float | None:
    if len(steps) < thresholds.MIN_READINGS:
        return None
    least = least_growth(memory, levels[0])
    if levels.max() - max(levels.min(), earlier_peak) < least:
        return None
    bounds = steps.searchsorted(np.linspace(steps[0], steps[-1], 5)[1:-1])
    if np.diff(bounds, prepend=0, append=len(steps)).min() < 1:
        return None
    middles, medians = (
        np.array([np.median(quarter) for quarter in np.split(values, bounds)])
        for values in (steps, levels)
    )
    slope = float((medians[-1] - medians[0]) / (middles[-1] - middles[0]))
    is_even = (np.diff(medians) >= thresholds.EVEN * slope * np.diff(middles)).all()
    # What was freed again, as at the end of an epoch, is no leak.
    is_kept = levels[-1] >= medians[-2] and medians[-1] > earlier_peak
    if not (is_even and is_kept and slope * (steps[-1] - steps[0]) >= least):
        return None
    # The growth may have begun inside the first quarter.
    return float((medians[-1] - medians[1]) / (middles[-1] - middles[1]))
