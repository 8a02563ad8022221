"""Finds ranks that make the others wait outside the steady steps.

That is in a checkpoint, an evaluation or a compile, in one long pause, or at either end of the job.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput import thresholds
from ranktape.analysis.goodput.periods import MARKS, Periods, lower_median
from ranktape.analysis.stacks import Usual
from ranktape.arrays.grouping import BoolArray, FloatArray, groups_of, spread
from ranktape.model.breakdown.tracks import WORK
from ranktape.util.frames import same_function

_ACTIVITIES = (*MARKS, *WORK)
_ROUTINE = ("checkpoint", "evaluation", "startup", "shutdown")


@dataclass(frozen=True)
class Delay:
    activity: str  # one of MARKS, a phase, `startup` or `shutdown`
    tracks: BoolArray  # (tracks,): the late ones
    ranks: list[int]
    steps: list[int]  # in which, or before which, it happened
    cost_ns: float  # in all
    where: str | None
    repeated_ns: float = 0  # of the cost, after the last step

    @property
    def count(self) -> int:
        return max(len(self.steps) + (self.repeated_ns > 0), 1)

    def is_fault(self, run_ns: float) -> bool:
        """Rank 0 usually prepares, saves and evaluates for all, and one pause may be chance."""
        if not self.ranks or (self.activity in _ROUTINE and self.ranks == [0]):
            return False
        least = thresholds.MIN_COST if self.count > 1 else thresholds.MIN_COST_OF_ONE
        return self.cost_ns >= least * run_ns


def find_delays(
    periods: Periods, faults: Sequence[Finding], explained_ns: FloatArray | None
) -> list[Delay]:
    """`explained_ns`, shape (tracks, periods), is the excess that `faults` account for."""
    if len(periods.matrix.tracks) < 2 or not periods.breakdown.matches.depends.any():
        return []
    found = list(_between_steps(periods, explained_ns))
    known = [fault.where for fault in faults] + [delay.where for delay in found]
    found += [
        delay
        for delay in _at_either_end(periods)
        if not any(same_function(delay.where, where) for where in known)
    ]
    return sorted(found, key=lambda delay: -delay.cost_ns)


def rise(periods: Periods, times_ns: FloatArray) -> FloatArray:
    """Over each track's own median, which takes out its role and any lasting slowness."""
    usual = times_ns[:, periods.is_ordinary] if periods.is_ordinary.any() else times_ns
    risen: FloatArray = times_ns - np.median(usual, axis=1, keepdims=True)
    return risen


def min_unmarked_ns(periods: Periods) -> float:
    return max(thresholds.MIN_UNMARKED_NS, thresholds.MIN_UNMARKED_STEPS * periods.usual_ns)


def _between_steps(periods: Periods, explained_ns: FloatArray | None) -> Iterator[Delay]:
    own = rise(periods, periods.length_ns - periods.waited_ns)
    excess = own - lower_median(own)
    noise_ns = thresholds.DEVIATIONS * spread(own)
    if explained_ns is not None:
        excess -= rise(periods, explained_ns).clip(min=0)
    if not (excess > max(thresholds.MIN_MARKED_NS, noise_ns)).any():
        return

    # A mark lies within a phase, or beside them all, so it comes first.
    rises = [periods.marked_ns[kind] for kind in MARKS]
    rises += [rise(periods, periods.phases[name]) for name in WORK]
    parts = np.stack([times - lower_median(times) for times in rises])
    is_marked = parts[: len(MARKS)].max(axis=0) > thresholds.MOSTLY * excess
    activities = np.where(
        is_marked,
        parts[: len(MARKS)].argmax(axis=0),
        len(MARKS) + parts[len(MARKS) :].argmax(axis=0),
    )
    least_ns = np.where(is_marked, thresholds.MIN_MARKED_NS, min_unmarked_ns(periods))
    is_late = excess > least_ns.clip(min=noise_ns)

    # A pause after a step's last collective is waited for in the next step.
    waited = rise(periods, periods.waited_ns).clip(min=0)
    waited[:, :-1] += waited[:, 1:].copy()
    costs = np.zeros_like(excess)
    for period in np.flatnonzero(is_late.any(axis=0)):
        late = is_late[:, period]
        others_ns = np.median(waited[~late, period])
        if others_ns > thresholds.MOSTLY * excess[late, period].min():
            costs[late, period] = excess[late, period].clip(max=others_ns)

    for activity in np.unique(activities[costs > 0]):
        own_costs = costs * (activities == activity)
        totals = own_costs.sum(axis=1)
        tracks, worst = totals >= thresholds.MIN_PART_OF_WORST * totals.max(), int(totals.argmax())
        hit, peer = own_costs[worst] > 0, int(costs.sum(axis=1).argmin())
        name, thread = _ACTIVITIES[activity], periods.thread(worst)
        spans = periods.spent_in(worst, name, hit)
        usual = Usual(*periods.thread(peer), periods.spent_in(peer, name, hit))
        # A peer may wait on the very line on which the late rank works.
        where = periods.stacks.where(*thread, spans, totals[worst], usual)
        where = where or periods.stacks.where(*thread, spans, totals[worst])
        longest = own_costs[tracks].max(axis=0)
        steps = periods.matrix.numbers[longest > 0].tolist()
        ranks = periods.matrix.ranks(tracks)
        repeated_ns = periods.repeated_ns(worst, peer, where)
        cost_ns = float(longest.sum()) + repeated_ns
        yield Delay(name, tracks, ranks, steps, cost_ns, where, repeated_ns)


def _at_either_end(periods: Periods) -> Iterator[Delay]:
    """There is no usual time to compare with, so the late ranks are those that wait least."""
    wall, every = periods.wall, range(len(periods.matrix.tracks))
    processes = [periods.breakdown.processes[track.process_id] for track in periods.matrix.tracks]
    generates = np.array([it.marked.capabilities.generates for it in periods.matrix.tracks], int)
    ends = {}
    if wall.has_start and periods.head_ns > thresholds.MIN_AT_EITHER_END_NS:
        ends["startup"] = periods.head, periods.rendezvous_ns
    if periods.has_finished and periods.tail_ns > thresholds.MIN_AT_EITHER_END_NS:
        exits = np.array([process["end_ns"] for process in processes])
        ends["shutdown"] = periods.tail, (exits.max() - exits).astype(float)
    for activity, (time_of, waited_ns) in ends.items():
        waited_ns = waited_ns + [periods.waits(n).covered_within(time_of(n))[0] for n in every]
        # Learners always wait for the first rollout, so each role is compared within itself.
        lateness = -waited_ns
        for role in groups_of(generates):
            lateness[role] -= lower_median(-waited_ns[role])
        worst, peer = int(lateness.argmax()), int(lateness.argmin())
        if (cost_ns := float(lateness[worst])) < thresholds.MIN_AT_EITHER_END_NS:
            continue
        usual = Usual(*periods.thread(peer), time_of(peer))
        where = periods.stacks.where(*periods.thread(worst), time_of(worst), cost_ns, usual)
        places = periods.stacks.places(*periods.thread(worst), time_of(worst))
        # Ranks that share cores or a file system import at different speeds.
        if where and not any(place.is_import and place.where == where for place in places):
            tracks = lateness > thresholds.MOSTLY * cost_ns
            spent_ns = periods.stacks.time_in(*periods.thread(worst), time_of(worst), where)
            cost_ns = min(cost_ns, spent_ns)
            yield Delay(activity, tracks, periods.matrix.ranks(tracks), [], cost_ns, where)
