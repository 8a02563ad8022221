"""What an attempt lost between its first timed step and its last."""

from collections.abc import Iterator, Sequence

import numpy as np

from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput import thresholds
from ranktape.analysis.goodput.delays import Delay, min_unmarked_ns, rise
from ranktape.analysis.goodput.loss import (
    ON_A_SLOW_LINK,
    Loss,
    is_large,
    odd_ranks,
    where_of,
    within,
)
from ranktape.analysis.goodput.periods import MARKS, Periods, lower_median
from ranktape.analysis.goodput.unmarked import find_unmarked_time
from ranktape.analysis.stacks import Usual
from ranktape.arrays.grouping import FloatArray
from ranktape.model.breakdown.tracks import WORK
from ranktape.util.frames import is_loader, same_function

_DOING = {"checkpoint": "saving", "compile": "compiling again"}
_MIN_ROLLOUT = 1.5  # times a step's usual forward time


def losses_in_steps(
    periods: Periods,
    stragglers: Sequence[Finding],
    straggling_ns: float,
    delays: Sequence[Delay],
    slowdown: Finding | None,
    slow_link: Finding | None,
) -> list[Loss]:
    """`straggling_ns` is what the `stragglers` together cost."""
    losses = [
        *_marked(periods, delays),
        *_late(stragglers, straggling_ns, delays),
        *_shared(periods),
    ]
    if slowdown:
        losses = _with_slowdown(losses, slowdown)
    if slow_link:  # its finding says what to do
        time_ns = 1e9 * slow_link.details["seconds"]
        losses.append(
            Loss("other", time_ns, ON_A_SLOW_LINK, None, slow_link.ranks, is_avoidable=False)
        )
    return within(float(periods.length_ns.sum(axis=1).mean()), losses)


def _with_slowdown(losses: list[Loss], slowdown: Finding) -> list[Loss]:
    """Its cost is in the ledger once, also where it is a straggler's or the loader's."""
    losses = [
        loss
        for loss in losses
        if not (loss.kind == "other" and same_function(loss.where, slowdown.where))
    ]
    booked_ns = sum(
        loss.time_ns
        for loss in losses
        if (loss.kind == "straggler" and set(slowdown.ranks) <= set(loss.ranks))
        or (loss.kind == "data" and slowdown.cause == "data")
        or (loss.kind == "other" and slowdown.cause in ("other", "gc") and not slowdown.where)
    )
    time_ns = max(slowdown.details["seconds"] * 1e9 - booked_ns, 0)
    doing = "in steps that became slower"
    # Its finding says what to do.
    return [*losses, Loss("other", time_ns, doing, slowdown.where, is_avoidable=False)]


def _marked(periods: Periods, delays: Sequence[Delay]) -> Iterator[Loss]:
    for kind in MARKS:
        times_ns = periods.marked_ns[kind]
        longest, worst = times_ns.max(axis=0), int(times_ns.sum(axis=1).argmax())
        if kind == "rollout" or not longest.any():
            continue
        ranks = odd_ranks(periods, times_ns.sum(axis=1))
        spans = periods.spent_in(worst, kind, times_ns[worst] > 0)
        where = where_of(periods, worst, spans, times_ns[worst].sum())
        for delay in delays:
            if delay.activity == kind and delay.cost_ns > thresholds.MOSTLY * longest.sum():
                ranks, where = delay.ranks, delay.where or where
        count = int(np.count_nonzero(longest))
        yield Loss(kind, float(longest.sum()), _DOING.get(kind, ""), where, ranks, count)


def _late(
    stragglers: Sequence[Finding], straggling_ns: float, delays: Sequence[Delay]
) -> Iterator[Loss]:
    costs = [finding.cost_ms_per_step or 0 for finding in stragglers]
    for finding, cost in zip(stragglers, costs, strict=True):
        time_ns = straggling_ns * cost / sum(costs)
        yield Loss("straggler", time_ns, "", finding.where, finding.ranks)
    for delay in delays:
        if delay.activity in (*WORK, "rollout"):
            time_ns = delay.cost_ns - delay.repeated_ns
            yield Loss("straggler", time_ns, "", delay.where, delay.ranks, len(delay.steps))


def _shared(periods: Periods) -> Iterator[Loss]:
    """What most ranks lose alike. One rank's excess over that is a straggler's."""
    matrix = periods.matrix
    data_ns, track = periods.pace_setting_ns("data")
    if total_ns := float(lower_median(data_ns).sum()):
        where = where_of(periods, track, periods.on_host(track), total_ns, "data")
        yield Loss("data", total_ns, "", where)
    elif matrix.is_opaque and (script := find_unmarked_time(periods)) and is_loader(script.where):
        yield Loss("data", script.total_ns, "", script.where)

    if matrix.tracks[0].marked.capabilities.generates:
        idle_ns = lower_median(periods.idle_between_ns)
        where = _where_added(periods, 0, idle_ns, "other")
        yield Loss("other", idle_ns.sum(), "between requests", where, is_avoidable=bool(where))
    elif (paused_ns := _shared_pauses_ns(periods)).any():
        where = _where_added(periods, 0, paused_ns, "other")
        count = int(np.count_nonzero(paused_ns))
        yield Loss("other", paused_ns.sum(), "pausing on all ranks", where, count=count)


def _where_added(
    periods: Periods, track: int, added_ns: FloatArray, phase: str | None = None
) -> str | None:
    """The line that a track's periods have beyond its ordinary ones."""
    is_hit = added_ns > 0
    if not is_large(periods, added_ns.sum()):
        return None
    spans, thread = periods.on_host(track), periods.thread(track)
    is_usual = ~is_hit & periods.is_ordinary
    usual = None
    if is_usual.any():
        usual = Usual(*thread, spans[is_usual], is_hit.sum() / is_usual.sum())
    return periods.stacks.where(*thread, spans[is_hit], added_ns.sum(), usual, phase)


def _shared_pauses_ns(periods: Periods) -> FloatArray:
    """Pauses of most ranks in no phase, long or recurring, shape (periods,). A rollout is none."""
    phases = periods.phases
    paused_ns = lower_median(rise(periods, phases["other"] + phases["gc"]))
    forward_ns = lower_median(phases["forward"] - periods.marked_ns["compile"])
    is_rollout = forward_ns - np.median(forward_ns) > np.maximum(
        (_MIN_ROLLOUT - 1) * np.median(forward_ns), thresholds.MIN_MARKED_NS
    )
    paused_ns = paused_ns - periods.marked_ns["compile"].max(axis=0)
    is_pause = (paused_ns > min_unmarked_ns(periods)) & ~is_rollout
    # On a GPU, only a host that holds it up makes a short pause; its own work may vary.
    on_host_ns = lower_median(rise(periods, periods.pace_setting_ns("other")[0]))
    least_ns = max(thresholds.MIN_MARKED_NS, thresholds.MIN_RECURRING_STEPS * periods.usual_ns)
    recurs = (np.minimum(paused_ns, on_host_ns) > least_ns) & periods.is_ordinary & ~is_rollout
    is_pause |= recurs & (recurs.sum() >= thresholds.MIN_RECURRENCES)
    return np.where(is_pause & (not periods.matrix.is_opaque), paused_ns, 0)
