"""What one attempt spent on other things than productive steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput import thresholds
from ranktape.analysis.goodput.delays import Delay, min_unmarked_ns, rise
from ranktape.analysis.goodput.periods import MARKS, Periods, known_time_ns, lower_median, span
from ranktape.analysis.goodput.wall_time import WallTime
from ranktape.analysis.stacks import Usual, same_function
from ranktape.arrays.grouping import FloatArray
from ranktape.arrays.intervals import Intervals, union
from ranktape.model.breakdown.tracks import WORK, TimeCategory

_DOING = {"checkpoint": "saving", "compile": "compiling again"}
_AT_THE_START = {"compile": ("compile", ""), "restore": ("checkpoint", "restoring")}
_ANYWHERE = {"checkpoint": ("checkpoint", "saving"), "evaluation": ("evaluation", "")}
_ROUNDING = 1e-6  # of the wall time; steps are kept as float32
_MIN_ROLLOUT = 1.5  # times a step's usual forward time


@dataclass(frozen=True)
class Loss:
    kind: str  # as in the JSON report
    time_ns: float
    doing: str = ""
    where: str | None = None
    ranks: list[int] = field(default_factory=list)  # empty if all are alike
    count: int = 0  # how often it happened, where that is known
    is_avoidable: bool = True
    is_fixed: bool = False  # paid once, however long the job trains


class AttemptLosses:
    def __init__(
        self,
        periods: Periods,
        stragglers: Sequence[Finding],
        straggling_ns: float,
        delays: Sequence[Delay],
        failures: Sequence[Finding],
    ) -> None:
        """`straggling_ns` is what the `stragglers` together cost the timed steps."""
        self._periods, self._stacks = periods, periods.stacks
        self._stragglers, self._delays, self._failures = stragglers, delays, failures
        self._straggling_ns = straggling_ns
        self._tracks = range(len(periods.matrix.tracks))

    def all(self) -> list[Loss]:
        """They add up to the attempt's wall time, less its productive time."""
        periods = self._periods
        steps_ns = float(periods.length_ns.sum(axis=1).mean())
        steady = _within(steps_ns, [*self._marked(), *self._late(), *self._shared()])
        losses = [
            *self._head(),
            *steady,
            *(_as_repeat(loss, steady) for loss in self._tail()),
            Loss("unknown", periods.wall.length_ns - periods.known_ns, is_avoidable=False),
        ]
        return [loss for loss in losses if loss.time_ns > _ROUNDING * periods.wall.length_ns]

    def _head(self) -> list[Loss]:
        """A warm-up step is productive for as long as a usual one takes."""
        periods = self._periods
        productive_ns = periods.matrix.warm_up * periods.usual_ns
        if (rollouts_ns := lower_median(periods.marked_ns["rollout"])).any():
            productive_ns += float(np.median(rollouts_ns[rollouts_ns > 0]))
        productive_ns = min(productive_ns, periods.head_ns)
        spans = [periods.head(track) for track in self._tracks]
        kinds = _AT_THE_START | _ANYWHERE
        return self._end("startup", periods.head_ns - productive_ns, spans, kinds, productive_ns)

    def _tail(self) -> list[Loss]:
        periods, wall = self._periods, self._periods.wall
        hangs = _within(periods.tail_ns, _hangs(self._failures))
        hung_ns = sum(loss.time_ns for loss in hangs)
        spans = [periods.tail(track) for track in self._tracks]
        if wall.is_followed:
            rest = _restart(self._failures)
        elif wall.is_running:
            rest = Loss("other", 0, "since the last step", is_avoidable=False)
        else:
            rest_ns = periods.tail_ns - hung_ns
            return [*hangs, *self._end("shutdown", rest_ns, spans, _ANYWHERE, hung_ns)]
        marked = _within(periods.tail_ns - hung_ns, list(self._marks_in(spans, _ANYWHERE)))
        rest_ns = periods.tail_ns - hung_ns - sum(loss.time_ns for loss in marked)
        return [*hangs, *marked, replace(rest, time_ns=rest_ns)]

    def _end(
        self,
        kind: str,
        total_ns: float,
        spans: list[Intervals],
        marks: dict[str, tuple[str, str]],
        cut_ns: float,
    ) -> list[Loss]:
        """Start-up or shutdown, by what it did. The last `cut_ns` of `spans` are neither."""
        periods = self._periods
        losses = [replace(loss, is_fixed=True) for loss in self._marks_in(spans, marks)]
        delay = next((delay for delay in self._delays if delay.activity == kind), None)
        # The rank that others wait for does the most, and after the last step it exits last.
        lengths_ns = [
            own.ends[0] - own.starts[0] - periods.waits(track).covered_within(own)[0]
            for track, own in enumerate(spans)
        ]
        track = int(np.argmax(delay.tracks if delay else lengths_ns))
        own = span(spans[track].starts[0], spans[track].ends[0] - int(cut_ns))
        if self._is_large(total_ns):
            unmarked = own.without(union(*(periods.marks(track, mark) for mark in marks)))
            losses += self._places(kind, *periods.thread(track), unmarked)
            losses += self._launch(track) if kind == "startup" else self._exit(track, own)
        if delay:
            # The late rank's function is among those losses, be it marked or not.
            losses = [
                replace(loss, ranks=delay.ranks, is_fixed=False)
                if same_function(loss.where, delay.where)
                else loss
                for loss in losses
            ]
        losses = _within(total_ns, losses)
        rest_ns = total_ns - sum(loss.time_ns for loss in losses)
        return [*losses, Loss(kind, rest_ns, is_fixed=True)]

    def _places(self, kind: str, process_id: int, tid: int | None, spans: Intervals) -> list[Loss]:
        return [
            Loss(kind, time_ns, "importing" if is_import else "", where, is_fixed=True)
            for where, time_ns, is_import in self._stacks.places(process_id, tid, spans)
        ]

    def _launch(self, track: int) -> list[Loss]:
        """The time before a rank's process was there, in the script that started it if any did."""
        periods = self._periods
        process = periods.breakdown.processes[periods.matrix.tracks[track].process_id]
        if not periods.wall.has_start:
            return []
        before = span(periods.wall.start_ns, process["start_ns"])
        places = []
        if process["parent_id"] is not None:
            places = self._places("startup", process["parent_id"], None, before)
        rest_ns = before.ends[0] - before.starts[0] - sum(loss.time_ns for loss in places)
        return [*places, Loss("startup", max(rest_ns, 0), "launching the ranks", is_fixed=True)]

    def _exit(self, track: int, own: Intervals) -> list[Loss]:
        """Python takes no sample while it shuts down, and a launcher ends after its ranks."""
        periods = self._periods
        sampled_ns = self._stacks.last_sample_ns(*periods.thread(track))
        if sampled_ns is None or not periods.has_finished:
            return []
        time_ns = periods.wall.end_ns - max(sampled_ns, own.starts[0])
        return [Loss("shutdown", max(time_ns, 0), "exiting", is_fixed=True)]

    def _marks_in(
        self, spans: list[Intervals], marks: dict[str, tuple[str, str]]
    ) -> Iterator[Loss]:
        """Ranks do these side by side, so the longest counts."""
        periods = self._periods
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
                where = self._where(worst, owns[worst], times_ns[worst])
                ranks = self._odd_ranks(times_ns)
                yield Loss(kind, times_ns[worst], doing, where, ranks, count=1)

    def _marked(self) -> Iterator[Loss]:
        periods = self._periods
        for kind in MARKS:
            times_ns = periods.marked_ns[kind]
            longest, worst = times_ns.max(axis=0), int(times_ns.sum(axis=1).argmax())
            if kind == "rollout" or not longest.any():
                continue
            ranks = self._odd_ranks(times_ns.sum(axis=1))
            spans = periods.spent_in(worst, kind, times_ns[worst] > 0)
            where = self._where(worst, spans, times_ns[worst].sum())
            for delay in self._delays:
                if delay.activity == kind and delay.cost_ns > thresholds.MOSTLY * longest.sum():
                    ranks, where = delay.ranks, delay.where or where
            count = int(np.count_nonzero(longest))
            yield Loss(kind, float(longest.sum()), _DOING.get(kind, ""), where, ranks, count)

    def _late(self) -> Iterator[Loss]:
        costs = [finding.cost_ms_per_step or 0 for finding in self._stragglers]
        for finding, cost in zip(self._stragglers, costs, strict=True):
            time_ns = self._straggling_ns * cost / sum(costs)
            yield Loss("straggler", time_ns, "", finding.where, finding.ranks)
        for delay in self._delays:
            if delay.activity in (*WORK, "rollout"):
                time_ns = delay.cost_ns - delay.repeated_ns
                yield Loss("straggler", time_ns, "", delay.where, delay.ranks, len(delay.steps))

    def _shared(self) -> Iterator[Loss]:
        """What most ranks lose alike. One rank's excess over that is a straggler's."""
        periods, matrix = self._periods, self._periods.matrix
        # On a GPU, a wait for the loader costs only while the GPU has no work.
        base = TimeCategory.IDLE_HOST_BOUND if matrix.on_gpu else TimeCategory.BUSY
        data_ns = matrix.times[:, :, base + WORK.index("data")].astype(np.float64)
        if total_ns := float(lower_median(data_ns).sum()):
            track = int(np.argsort(data_ns.sum(axis=1))[(len(data_ns) - 1) // 2])
            where = self._where(track, periods.on_host(track), total_ns, "data")
            yield Loss("data", total_ns, "", where)

        if matrix.tracks[0].marked.capabilities.generates:
            idle_ns = lower_median(periods.idle_between_ns)
            where = self._where_added(0, idle_ns, "other")
            yield Loss("other", idle_ns.sum(), "between requests", where, is_avoidable=False)
        elif (paused_ns := shared_pauses_ns(periods)).any():
            where = self._where_added(0, paused_ns, "other")
            count = int(np.count_nonzero(paused_ns))
            yield Loss("other", paused_ns.sum(), "pausing on all ranks", where, count=count)

    def _where_added(
        self, track: int, added_ns: FloatArray, phase: str | None = None
    ) -> str | None:
        """The line that a track's periods have beyond its ordinary ones."""
        periods, is_hit = self._periods, added_ns > 0
        if not self._is_large(added_ns.sum()):
            return None
        spans, thread = periods.on_host(track), periods.thread(track)
        is_usual = ~is_hit & periods.is_ordinary
        usual = None
        if is_usual.any():
            usual = Usual(*thread, spans[is_usual], is_hit.sum() / is_usual.sum())
        return self._stacks.where(*thread, spans[is_hit], added_ns.sum(), usual, phase)

    def _where(
        self, track: int, spans: Intervals, time_ns: float, phase: str | None = None
    ) -> str | None:
        if not self._is_large(time_ns):
            return None
        return self._stacks.where(*self._periods.thread(track), spans, time_ns, phase=phase)

    def _is_large(self, time_ns: float) -> bool:
        return time_ns >= thresholds.MIN_NAMED * self._periods.known_ns

    def _odd_ranks(self, times_ns: FloatArray) -> list[int]:
        """Those that took most of the longest time, if they are few. `times_ns` is by track."""
        is_long = times_ns > thresholds.MOSTLY * times_ns.max()
        return self._periods.matrix.ranks(is_long) if is_long.mean() <= 0.5 else []


def losses_without_steps(wall: WallTime, failures: Sequence[Finding]) -> list[Loss]:
    """Of an attempt that finished no step, beside others that did."""
    if not known_time_ns(wall, None):
        return [Loss("unknown", wall.length_ns, is_avoidable=False)]
    hangs = _within(wall.length_ns, _hangs(failures))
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


def _hangs(failures: Sequence[Finding]) -> list[Loss]:
    """The time for which the job stood still at its end, if it did."""
    for finding in failures:
        is_idle = finding.kind == "idle" and finding.details.get("reason") == "standstill"
        if (finding.is_fault or is_idle) and (seconds := finding.details.get("seconds")):
            return [Loss("hang", seconds * 1e9, "", finding.where, finding.ranks)]
    return []


def _restart(failures: Sequence[Finding]) -> Loss:
    fault = next((finding for finding in failures if finding.is_fault), None)
    if fault is None:
        return Loss("restart", 0, count=1)
    return Loss("restart", 0, "", fault.where, fault.ranks, count=1)


def shared_pauses_ns(periods: Periods) -> FloatArray:
    """Long pauses of most ranks in no phase, shape (periods,). A rollout is none."""
    phases = periods.phases
    paused_ns = lower_median(rise(periods, phases["other"] + phases["gc"]))
    forward_ns = lower_median(phases["forward"] - periods.marked_ns["compile"])
    is_rollout = forward_ns - np.median(forward_ns) > np.maximum(
        (_MIN_ROLLOUT - 1) * np.median(forward_ns), thresholds.MIN_MARKED_NS
    )
    paused_ns = paused_ns - periods.marked_ns["compile"].max(axis=0)
    is_pause = (paused_ns > min_unmarked_ns(periods)) & ~is_rollout
    return np.where(is_pause & (not periods.matrix.is_opaque), paused_ns, 0)


def _within(total_ns: float, losses: list[Loss]) -> list[Loss]:
    """Losses on different ranks may overlap, and cannot add up to more than there was."""
    scale = min(max(total_ns, 0) / max(sum(loss.time_ns for loss in losses), 1), 1)
    return [replace(loss, time_ns=float(loss.time_ns * scale)) for loss in losses]
