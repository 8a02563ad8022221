"""Tells a change from step-to-step noise."""

import math
from dataclasses import dataclass

import numpy as np

from ranktape.analysis.diff.cycles import without_pattern
from ranktape.analysis.diff.result import ChangeRow
from ranktape.arrays.grouping import FloatArray, IntArray, spread

MIN_STEPS = 3  # fewer show no spread

_STANDARD_ERRORS = 4  # strict, since many phases and names are tested at once
# Steps are not independent: a whole run may be a little slower, for the machine's own reasons.
_DEVIATIONS = 1.5
_MIN_SHARE = 0.02  # two runs of one job differ by about this much
# A pause is this many deviations, and half a step, above the calm job's steps, and comes back.
_PAUSE_DEVIATIONS, _MIN_PAUSE, _MIN_PAUSED_STEPS = 6, 0.5, 0.05


@dataclass(frozen=True)
class Measure:
    """The mean and the spread, over the steps, of one time.

    What repeats in every cycle of steps is no spread, and each place in a cycle weighs the same.
    """

    mean_ns: float
    deviation_ns: float
    usual_deviation_ns: float  # without the outliers
    steps: int
    period: int = 1

    @staticmethod
    def of(times: FloatArray, places: IntArray) -> "Measure":
        means, rest = without_pattern(places, times)
        return Measure(float(means.mean()), float(rest.std()), spread(rest), len(times), len(means))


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
            sum(own.deviation_ns**2 / max(own.steps - own.period, 1) for own in sides)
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
