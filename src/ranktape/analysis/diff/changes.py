"""Tells a change from step-to-step noise."""

import math
from dataclasses import dataclass

import numpy as np

from ranktape.analysis.diff.result import ChangeRow
from ranktape.arrays.grouping import spread

MIN_STEPS = 3  # fewer show no spread

_STANDARD_ERRORS = 4  # strict, since many phases and names are tested at once
# Steps are not independent: a whole run may be a little slower, for the machine's own reasons.
_DEVIATIONS = 1.5
_MIN_SHARE = 0.02  # two runs of one job differ by about this much
# A pause is this many deviations, and half a step, above the calm job's steps, and comes back.
_PAUSE_DEVIATIONS, _MIN_PAUSE, _MIN_PAUSED_STEPS = 6, 0.5, 0.05


@dataclass(frozen=True)
class Measure:
    """The mean and the spread, over the steps, of one time."""

    mean_ns: float
    deviation_ns: float
    usual_deviation_ns: float  # without the outliers
    steps: int

    @staticmethod
    def of(times: np.ndarray) -> "Measure":
        return Measure(float(times.mean()), float(times.std()), spread(times), len(times))


@dataclass(frozen=True)
class Change:
    before: Measure
    after: Measure
    is_from_pauses: bool = False  # that recur, and so are no noise

    @property
    def ns(self) -> float:
        return self.after.mean_ns - self.before.mean_ns

    @property
    def noise_ns(self) -> float:
        """The largest change that noise would explain."""
        sides = (self.before, self.after)
        if self.is_from_pauses:
            return min(
                _STANDARD_ERRORS * measure.usual_deviation_ns / math.sqrt(measure.steps)
                for measure in sides
            )
        error = math.sqrt(
            sum(measure.deviation_ns**2 / max(measure.steps - 1, 1) for measure in sides)
        )
        usual = math.sqrt(sum(measure.usual_deviation_ns**2 for measure in sides) / 2)
        return max(_STANDARD_ERRORS * error, _DEVIATIONS * usual, _MIN_SHARE * self.before.mean_ns)

    @property
    def is_clear(self) -> bool:
        return abs(self.ns) > self.noise_ns

    def as_row(self) -> ChangeRow:
        return {
            "before_ms": self.before.mean_ns / 1e6,
            "after_ms": self.after.mean_ns / 1e6,
            "change_ms": self.ns / 1e6,
            "noise_ms": self.noise_ns / 1e6,
            "is_clear": self.is_clear,
        }


def has_new_pauses(calm: np.ndarray, other: np.ndarray) -> bool:
    """A pause in every few steps moves the mean less than it widens the mean's error."""
    ceiling = max(np.sort(calm)[-2], np.median(calm) + _PAUSE_DEVIATIONS * spread(calm))
    is_long = other > ceiling + _MIN_PAUSE * np.median(calm)
    return bool(is_long.sum() >= max(MIN_STEPS, _MIN_PAUSED_STEPS * len(other)))
