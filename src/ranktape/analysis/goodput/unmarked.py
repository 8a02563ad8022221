"""The time that every step spends in no phase, on all ranks alike. It counts as productive."""

from dataclasses import dataclass

import numpy as np

from ranktape.analysis.goodput.periods import Periods, lower_median
from ranktape.analysis.goodput.thresholds import MIN_BADPUT
from ranktape.util.wording import duration

_MIN_SHARE = 0.3  # of a step; a loss function and the loop itself take less


@dataclass(frozen=True)
class UnmarkedTime:
    """That of the one function which has most of it."""

    where: str
    step_ns: float  # in a usual step
    total_ns: float
    share: float  # of a usual step
    is_in_loop: bool  # on a line of the loop itself, which may be the model's functional code
    is_before_call: bool  # the step itself is one call of TensorFlow's or JAX's

    def is_avoidable(self, run_ns: float) -> bool:
        return not self.is_in_loop and self.total_ns >= MIN_BADPUT * run_ns

    @property
    def summary(self) -> str:
        place = "outside the loader, the model and the optimizer"
        if self.is_before_call:
            place = "in the script, before the step is handed over"
        return f"{duration(self.step_ns)} of each step is spent {place}, at {self.where}."


def find_unmarked_time(periods: Periods) -> UnmarkedTime | None:
    """None if it is small, or in no one function. On a GPU, only its idle time counts."""
    matrix = periods.matrix
    times_ns, track = periods.pace_setting_ns("other")
    if matrix.is_opaque:
        times_ns = matrix.in_script_ns
    step_ns = float(np.median(lower_median(times_ns)))
    if step_ns < _MIN_SHARE * periods.usual_ns:
        return None
    is_usual = times_ns[track] <= 2 * np.median(times_ns[track])
    steps = matrix.tracks[track].marked.spans[matrix.places[track]][is_usual]
    thread = periods.thread(track)
    # A function of a third of the step is worth naming, whatever else is unmarked.
    least_ns = min(step_ns, 2 * _MIN_SHARE * periods.usual_ns) * len(steps)
    if not (where := periods.stacks.where(*thread, steps, least_ns, phase="other")):
        return None
    step_ns = min(step_ns, periods.stacks.time_in(*thread, steps, where) / len(steps))
    total_ns = step_ns * len(matrix.numbers)
    share, is_in_loop = step_ns / periods.usual_ns, periods.stacks.calls_pytorch(*thread, where)
    return UnmarkedTime(where, step_ns, total_ns, min(share, 1), is_in_loop, matrix.is_opaque)
