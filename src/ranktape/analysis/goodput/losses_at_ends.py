"""What an attempt lost before its first timed step, and after its last."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput.delays import Delay
from ranktape.analysis.goodput.loss import Loss, is_large, odd_ranks, where_of, within
from ranktape.analysis.goodput.periods import MARKS, Periods, known_time_ns, lower_median, span
from ranktape.analysis.goodput.thresholds import MIN_AT_EITHER_END_NS
from ranktape.analysis.goodput.wall_time import WallTime
from ranktape.arrays.intervals import Intervals, union
from ranktape.util.frames import same_function

_AT_THE_START = {"compile": ("compile", ""), "restore": ("checkpoint", "restoring")}
_ANYWHERE = {"checkpoint": ("checkpoint", "saving"), "evaluation": ("evaluation", "")}


def losses_in_head(periods: Periods, delays: Sequence[Delay]) -> list[Loss]:
    """A warm-up step is productive for as long as a usual one takes."""
    productive_ns = periods.matrix.warm_up * periods.usual_ns
    if (rollouts_ns := lower_median(periods.marked_ns["rollout"])).any():
        productive_ns += float(np.median(rollouts_ns[rollouts_ns > 0]))
    productive_ns = min(productive_ns, periods.head_ns)
    spans = [periods.head(track) for track in range(len(periods.matrix.tracks))]
    kinds = _AT_THE_START | _ANYWHERE
    return _end(
        periods, delays, "startup", periods.head_ns - productive_ns, spans, kinds, productive_ns
    )


def losses_in_tail(
    periods: Periods, delays: Sequence[Delay], failures: Sequence[Finding], steady: list[Loss]
) -> list[Loss]:
    """`steady` are the losses in the steps."""
    return [_as_repeat(loss, steady) for loss in _tail(periods, delays, failures)]


def _tail(periods: Periods, delays: Sequence[Delay], failures: Sequence[Finding]) -> list[Loss]:
    wall = periods.wall
    hangs = within(periods.tail_ns, _hangs(wall, failures))
    hung_ns = sum(loss.time_ns for loss in hangs)
    spans = [periods.tail(track) for track in range(len(periods.matrix.tracks))]
    if wall.is_followed:
        rest = _restart(failures)
    elif wall.is_running:
        rest = Loss("other", 0, "since the last step", is_avoidable=False)
    else:
        rest_ns = periods.tail_ns - hung_ns
        return [*hangs, *_end(periods, delays, "shutdown", rest_ns, spans, _ANYWHERE, hung_ns)]
    marked = within(periods.tail_ns - hung_ns, list(_marks_in(periods, spans, _ANYWHERE)))
    rest_ns = periods.tail_ns - hung_ns - sum(loss.time_ns for loss in marked)
    return [*hangs, *marked, replace(rest, time_ns=rest_ns)]


def _end(
    periods: Periods,
    delays: Sequence[Delay],
    kind: str,
    total_ns: float,
    spans: list[Intervals],
    marks: dict[str, tuple[str, str]],
    cut_ns: float,
) -> list[Loss]:
    """Start-up or shutdown, by what it did. The last `cut_ns` of `spans` are neither."""
    losses = [replace(loss, is_fixed=True) for loss in _marks_in(periods, spans, marks)]
    delay = next((delay for delay in delays if delay.activity == kind), None)
    # The rank that others wait for does the most, and after the last step it exits last.
    lengths_ns = [
        own.ends[0] - own.starts[0] - periods.waits(track).covered_within(own)[0]
        for track, own in enumerate(spans)
    ]
    track = int(np.argmax(delay.tracks if delay else lengths_ns))
    own = span(spans[track].starts[0], spans[track].ends[0] - int(cut_ns))
    if is_large(periods, total_ns):
        unmarked = own.without(union(*(periods.marks(track, mark) for mark in marks)))
        losses += _places(periods, kind, *periods.thread(track), unmarked)
        losses += _launch(periods, track) if kind == "startup" else _exit(periods, track, own)
    if delay:
        # The late rank's function is among those losses, be it marked or not.
        losses = [
            replace(loss, ranks=delay.ranks, is_fixed=False)
            if same_function(loss.where, delay.where)
            else loss
            for loss in losses
        ]
    losses = within(total_ns, losses)
    rest_ns = total_ns - sum(loss.time_ns for loss in losses)
    return [*losses, Loss(kind, rest_ns, is_fixed=True)]


def _places(
    periods: Periods, kind: str, process_id: int, tid: int | None, spans: Intervals
) -> list[Loss]:
    return [
        Loss(kind, time_ns, "importing" if is_import else "", where, is_fixed=True)
        for where, time_ns, is_import in periods.stacks.places(process_id, tid, spans)
    ]


def _launch(periods: Periods, track: int) -> list[Loss]:
    """The time before a rank's process was there, in the script that started it if any did."""
    process = periods.breakdown.processes[periods.matrix.tracks[track].process_id]
    if not periods.wall.has_start:
        return []
    before = span(periods.wall.start_ns, process["start_ns"])
    places = []
    if process["parent_id"] is not None:
        places = _places(periods, "startup", process["parent_id"], None, before)
    rest_ns = before.ends[0] - before.starts[0] - sum(loss.time_ns for loss in places)
    return [*places, Loss("startup", max(rest_ns, 0), "launching the ranks", is_fixed=True)]


def _exit(periods: Periods, track: int, own: Intervals) -> list[Loss]:
    """Python takes no sample while it shuts down, and a launcher ends after its ranks."""
    sampled_ns = periods.stacks.last_sample_ns(*periods.thread(track))
    if sampled_ns is None or not periods.has_finished:
        return []
    time_ns = periods.wall.end_ns - max(sampled_ns, own.starts[0])
    return [Loss("shutdown", max(time_ns, 0), "exiting", is_fixed=True)]


def _marks_in(
    periods: Periods, spans: list[Intervals], marks: dict[str, tuple[str, str]]
) -> Iterator[Loss]:
    """Ranks do these side by side, so the longest counts."""
    for mark, (kind, doing) in marks.items():
        owns = [
            periods.marks(track, mark).clipped(own.starts[0], own.ends[0])
            for track, own in enumerate(spans)
        ]
        if any(map(len, owns)):
            owns = [
                own.without(periods.waits(n)) if len(own) else own for n, own in enumerate(owns)
            ]
            times_ns = np.array([(own.ends - own.starts).sum() for own in owns], float)
            worst = int(times_ns.argmax())
            where = where_of(periods, worst, owns[worst], times_ns[worst])
            ranks = odd_ranks(periods, times_ns)
            yield Loss(kind, times_ns[worst], doing, where, ranks, count=1)


def losses_without_steps(wall: WallTime, failures: Sequence[Finding]) -> list[Loss]:
    """Of an attempt that finished no step, beside others that did."""
    if not known_time_ns(wall, None):
        return [Loss("unknown", wall.length_ns, is_avoidable=False)]
    hangs = within(wall.length_ns, _hangs(wall, failures))
    rest_ns = wall.length_ns - sum(loss.time_ns for loss in hangs)
    return [*hangs, replace(_restart(failures), time_ns=rest_ns)]


def _as_repeat(loss: Loss, steady: list[Loss]) -> Loss:
    """What follows the last step is no shutdown, and no fixed cost, if it followed others too."""
    for earlier in sorted(steady, key=lambda earlier: -earlier.time_ns):
        if loss.kind in ("shutdown", earlier.kind) and same_function(loss.where, earlier.where):
            # An unmarked piece of a checkpoint or an evaluation is counted with its range.
            count = loss.count if earlier.kind in MARKS else 1
            return replace(earlier, time_ns=loss.time_ns, count=count)
    is_repeat = any(earlier.kind == loss.kind for earlier in steady)
    return replace(loss, is_fixed=False) if is_repeat else loss


def _hangs(wall: WallTime, failures: Sequence[Finding]) -> list[Loss]:
    """The time for which the job stood still at its end. A death's is the restart's."""
    for finding in failures:
        is_idle = finding.kind == "idle" and finding.details.get("reason") == "standstill"
        is_hang = finding.kind == "hang" or (not wall.is_followed and (finding.is_fault or is_idle))
        seconds = finding.details.get("seconds") or 0
        # A launcher takes a moment to notice a death.
        if is_hang and seconds * 1e9 > (finding.kind == "dead_rank") * MIN_AT_EITHER_END_NS:
            return [Loss("hang", seconds * 1e9, "", finding.where, finding.ranks)]
    return []


def _restart(failures: Sequence[Finding]) -> Loss:
    ends = (own for own in failures if own.is_fault and own.details.get("is_fatal", True))
    fault = next(ends, None)
    if fault is None:
        return Loss("restart", 0, count=1)
    return Loss("restart", 0, "", fault.where, fault.ranks, count=1)
