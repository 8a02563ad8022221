"""Turns a tape's ticks into nanoseconds since 1970."""

from typing import NamedTuple, TypeVar

import numpy as np

from ranktape.arrays.intervals import Times

# Readings closer than this tell more of their own jitter than of the rate between them.
_SHORTEST_SPAN_NS = 50_000
_NOTABLE_STEP_NS = 100_000_000

_Time = TypeVar("_Time", int, Times)


class Reading(NamedTuple):
    ticks: int
    monotonic_ns: int
    wall_ns: int


class TapeClock:
    """Follows the monotonic clock between readings, from the wall time at which the tape began.

    So a wall clock that is set during the run changes no duration.
    """

    def __init__(self, first: Reading, ns_per_tick: float, readings: list[Reading]) -> None:
        kept: list[Reading] = []
        for reading in sorted([first, *readings]):
            if not kept or (
                reading.ticks > kept[-1].ticks
                and reading.monotonic_ns - kept[-1].monotonic_ns >= _SHORTEST_SPAN_NS
            ):
                kept.append(reading)
        if len(kept) > 1:
            elapsed_ns = kept[-1].monotonic_ns - kept[0].monotonic_ns
            ns_per_tick = elapsed_ns / (kept[-1].ticks - kept[0].ticks)
        self._first = first
        ticks = [float(reading.ticks - first.ticks) for reading in kept]
        times = [float(reading.monotonic_ns - first.monotonic_ns) for reading in kept]
        far = 2.0**54  # over a month of ticks, past either end, at the mean rate
        rate = ns_per_tick if 0 < ns_per_tick < 100 else 1.0
        self._ticks = np.array([ticks[0] - 1e9, *ticks, ticks[-1] + far])
        self._times = np.array([times[0] - 1e9 * rate, *times, times[-1] + far * rate])
        steps = (r.wall_ns - r.monotonic_ns - first.wall_ns + first.monotonic_ns for r in readings)
        step = max(steps, key=abs, default=0)
        self.wall_step_ns = step if abs(step) > _NOTABLE_STEP_NS else 0

    def to_ns(self, ticks: Times) -> Times:
        elapsed = np.interp(
            ticks - np.uint64(self._first.ticks).astype(np.int64), self._ticks, self._times
        )
        times: Times = elapsed.astype(np.int64) + self._first.wall_ns
        return times

    def from_monotonic(self, monotonic_ns: _Time) -> _Time:
        return monotonic_ns + (self._first.wall_ns - self._first.monotonic_ns)

    def time_of(self, ticks: int) -> int:
        return int(self.to_ns(np.array([ticks], np.uint64).astype(np.int64))[0])
