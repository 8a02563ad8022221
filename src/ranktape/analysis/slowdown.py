"""Finds steps that became slower and stayed so, at once or steadily."""

from dataclasses import dataclass

import numpy as np

from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput.periods import Periods
from ranktape.analysis.goodput.thresholds import MIN_COST
from ranktape.analysis.goodput.wording import at
from ranktape.analysis.stacks import Usual
from ranktape.analysis.stragglers.causes import IN_PHASE
from ranktape.analysis.summaries import phase_columns
from ranktape.arrays.grouping import FloatArray, IntArray, spread
from ranktape.model.breakdown.tracks import WORK
from ranktape.util.wording import duration, named_ranks

_MIN_STEPS = 4  # on either side of a change
_SMOOTHING = 5  # steps in a running median, which takes out rollouts and lone pauses
_DEVIATIONS = 6  # of the steps' scatter around the fit
_MIN_GROWTH = 0.15  # of the earlier step
# A host's speed moves with whatever else runs on it.
_MIN_GROWTH_ON_A_HOST, _MIN_GROWTH_ON_A_HOST_NS = 0.5, 25e6
# A neighbour on its cores slows all phases and transfers, by up to so many earlier steps.
_IN_ONE_PHASE, _BEYOND_LOAD = 0.6, 2
_STAYS = 0.6  # of the growth, which the last steps must still have
_MAX_KNOTS, _MAX_STEPS_LISTED = 64, 1000  # places tried for the start of a growth

_ADVICE = {
    "jump": "Look at what changed at that step: the data, a schedule, a neighbour or the hardware.",
    "growth": "Look for something that grows with each step, such as a list, a cache or a graph "
    "that is kept alive.",
}


@dataclass(frozen=True)
class Trend:
    pattern: str  # `jump` or `growth`
    first: int  # the index of the first slower step
    fitted_ns: FloatArray  # (steps,)


def find_slowdown(periods: Periods, run_ns: float) -> Finding | None:
    places = np.flatnonzero(periods.is_ordinary)
    if len(places) < 2 * _MIN_STEPS + 2:
        return None
    steps_ns = periods.matrix.step_ns[places]
    smooth_ns = _running_median(steps_ns)
    trend = min(
        (_fit_jump(smooth_ns), _fit_growth(smooth_ns)),
        key=lambda fit: float(np.square(smooth_ns - fit.fitted_ns).sum()),
    )
    before_ns, growth_ns = trend.fitted_ns[0], trend.fitted_ns[-1] - trend.fitted_ns[0]
    least_ns = max(_MIN_GROWTH * before_ns, _DEVIATIONS * spread(steps_ns - trend.fitted_ns))
    if not periods.matrix.on_gpu:
        least_ns = max(least_ns, _MIN_GROWTH_ON_A_HOST * before_ns, _MIN_GROWTH_ON_A_HOST_NS)
    stays = np.median(steps_ns[-_MIN_STEPS:]) - before_ns > _STAYS * growth_ns
    every = np.arange(len(periods.is_ordinary))
    cost_ns = float((np.interp(every, places, trend.fitted_ns) - before_ns).sum())
    if growth_ns > least_ns and stays and cost_ns >= MIN_COST * run_ns:
        finding = _finding(periods, places, trend, cost_ns, run_ns)
        is_spread = finding.details["phase_ms"] * 1e6 < _IN_ONE_PHASE * growth_ns
        is_like_load = is_spread or finding.details["phase"] == "collective"
        if periods.matrix.on_gpu or not is_like_load or growth_ns > _BEYOND_LOAD * before_ns:
            return finding
    return None


def _running_median(values: FloatArray) -> FloatArray:
    """At either end the window moves inwards, so that one odd step there counts for nothing."""
    medians = np.median(np.lib.stride_tricks.sliding_window_view(values, _SMOOTHING), axis=1)
    return np.pad(medians, _SMOOTHING // 2, "edge")


def _fit_jump(steps_ns: FloatArray) -> Trend:
    count = len(steps_ns)
    firsts = np.arange(_MIN_STEPS, count - _MIN_STEPS + 1)
    sums = np.cumsum(steps_ns - steps_ns.mean())[firsts - 1]
    first = int(firsts[(sums**2 / (firsts * (count - firsts))).argmax()])
    levels = [np.median(steps_ns[:first]), np.median(steps_ns[first:])]
    return Trend("jump", first, np.repeat(levels, [first, count - first]))


def _fit_growth(steps_ns: FloatArray) -> Trend:
    """Level up to some step, and a straight line from there."""
    fits, places = [], np.arange(len(steps_ns))
    for knot in np.unique(np.linspace(0, len(places) - 2 * _MIN_STEPS, _MAX_KNOTS).astype(int)):
        ramp = (places - knot).clip(min=0)
        slope, level = np.polyfit(ramp, steps_ns, 1)
        fits.append((float(np.square(steps_ns - level - slope * ramp).sum()), knot, slope, level))
    _, knot, slope, level = min(fits)
    # The running median flattens the first steps of a growth that was there from the start.
    if knot <= _SMOOTHING // 2:
        level, knot = level - slope * knot, 0
    return Trend("growth", int(knot), max(level, 1) + slope * (places - knot).clip(min=0))


def _finding(
    periods: Periods, places: IntArray, trend: Trend, cost_ns: float, run_ns: float
) -> Finding:
    matrix, third = periods.matrix, max((len(places) - trend.first) // 3, 2)
    early = (
        places[: max(trend.first, third)] if trend.pattern == "growth" else places[: trend.first]
    )
    late = places[-third:] if trend.pattern == "growth" else places[trend.first :]
    times = periods.phases | {"collective": phase_columns(matrix.times)["transfer"]}
    grown = {
        name: np.median(own[:, late], axis=1) - np.median(own[:, early], axis=1)
        for name, own in times.items()
    }
    phase = max(grown, key=lambda name: grown[name].max())
    worst, tracks = int(grown[phase].argmax()), grown[phase] > grown[phase].max() / 2
    spans, thread = periods.on_host(worst), periods.thread(worst)
    where = None
    if phase in WORK:
        usual = Usual(*thread, spans[early], len(late) / len(early))
        where = periods.stacks.where(*thread, spans[late], grown[phase][worst] * len(late), usual)

    since, ranks = int(matrix.numbers[places[trend.first]]), matrix.ranks(tracks)
    change = f"from {duration(trend.fitted_ns[0])} to {duration(trend.fitted_ns[-1])}"
    how = "jumps at" if trend.pattern == "jump" else "grows steadily from"
    doing = IN_PHASE[phase].doing.replace("its ", "the ") if phase in WORK else "in transfers"
    on = "" if tracks.all() or not ranks else f" on {named_ranks(ranks)}"
    summary = (
        f"The step time {how} step {since}, {change}, which costs "
        f"{cost_ns / run_ns:.0%} of the run."
    )
    if matrix.is_opaque and phase == "other":
        doing = "in the step's own work"
    summary += f" The added time is spent{on} {doing}{at(where)}."
    details = {
        "pattern": trend.pattern,
        "since_step": since,
        "steps": matrix.numbers[late][-_MAX_STEPS_LISTED:].tolist(),
        "step_ms_before": float(trend.fitted_ns[0] / 1e6),
        "step_ms_after": float(trend.fitted_ns[-1] / 1e6),
        "phase": phase,
        "phase_ms": float(grown[phase][worst] / 1e6),
        "seconds": cost_ns / 1e9,
        "share_of_run": cost_ns / run_ns,
    }
    cause, cost_ms = phase if phase in WORK else "other", cost_ns / 1e6 / len(matrix.numbers)
    return Finding(
        "slowdown", ranks, summary, _ADVICE[trend.pattern], cause, cost_ms, [], details, where
    )
