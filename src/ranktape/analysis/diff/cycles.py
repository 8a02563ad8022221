"""Finds a pattern that repeats in the steps' times, as when a loader's workers deliver in turn."""

import numpy as np

from ranktape.arrays.grouping import FloatArray, IntArray

_LONGEST, _MIN_CYCLES, _STEPS_TRIED = 64, 3, 4096
_MAX_UNEXPLAINED = 0.2  # of the variance; chance seldom leaves so little
_NEARLY_BEST = 2  # a multiple of the period fits as well, and by chance a little better


def find_period(numbers: IntArray, times: FloatArray) -> int:
    """How many steps a cycle has; 1 if there is no pattern."""
    numbers, times = numbers[:_STEPS_TRIED], times[:_STEPS_TRIED]
    variances = {}
    for period in range(1, min(len(times) // _MIN_CYCLES, _LONGEST) + 1):
        means, rest = without_pattern(numbers % period, times)
        variances[period] = float(rest @ rest) / (len(times) - len(means))
    if not variances or (least := min(variances.values())) >= _MAX_UNEXPLAINED * variances[1]:
        return 1
    return next(period for period, own in variances.items() if own <= _NEARLY_BEST * least)


def without_pattern(places: IntArray, times: FloatArray) -> tuple[FloatArray, FloatArray]:
    """The mean at each place in the cycle that has steps, and each step's difference from it."""
    counts = np.bincount(places)
    means = np.bincount(places, times) / counts.clip(min=1)
    return means[counts > 0], times - means[places]
