"""The stretches of a timeline that show what the report says."""

from dataclasses import dataclass, field

import numpy as np

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.findings import Finding
from ranktape.analysis.kinds import OpensAt, kind_named
from ranktape.analysis.stored import stored_rows
from ranktape.analysis.timeline.fetching import timeline_query
from ranktape.arrays.grouping import IntArray
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.store.run import Run
from ranktape.util.wording import duration, named_ranks

_MARGIN = 0.06
_MAX_DELAYS = 3  # that get a step of their own
_STEPS_AROUND_A_STOP = 2


@dataclass(frozen=True)
class ExcerptWindow:
    id: str
    title: str
    start_ns: int
    end_ns: int
    ranks: list[int] = field(default_factory=list)  # to look at first
    where: str | None = None  # the user's line on which the first of them stopped


def find_windows(
    analysis: Analysis, faults: list[Finding]
) -> tuple[list[ExcerptWindow], dict[str, list[str]]]:
    """The places, and the id of the place for each fault and for each advice."""
    run, attempt, matrix, advice = analysis.run, analysis.attempt, analysis.matrix, analysis.advice
    stops = [fault for fault in faults if kind_named(fault.kind).opens_at is OpensAt.STOP]
    delays = [fault for fault in faults if fault not in stops]
    places = [_standstill(run, attempt, stops)] if stops else []
    own: list[ExcerptWindow] = []  # of the first delays
    usual: list[ExcerptWindow] = []
    if matrix and not matrix.is_guessed:
        by_step: dict[tuple[int, ...], ExcerptWindow] = {}  # two delays may show in the same one
        for delay in enumerate(delays[:_MAX_DELAYS]):
            place = _typical(matrix, *delay)
            own.append(by_step.setdefault((place.start_ns, *place.ranks), place))
        usual = [*by_step.values()] or [_typical(matrix, 0, None)]
        title = "The worst of the last steps" if analysis.is_mostly_history else "The worst step"
        worst = _step(matrix, "worst", title, matrix.step_ns.argmax(), _ranks_of(delays))
        if all(place.start_ns != worst.start_ns for place in usual):
            usual = [*usual, worst]
    elif whole := _whole(run, _ranks_of(delays)):
        usual = [whole]
    places += usual
    if not places:
        return [], {"findings": [], "advice": []}
    shown, of_delays = (usual or places)[0].id, (place.id for place in own)
    return places, {
        "findings": ["stop" if fault in stops else next(of_delays, shown) for fault in faults],
        "advice": [places[-1].id if piece.shows_in_worst_step else shown for piece in advice],
    }


def _typical(matrix: StepMatrix, number: int, delay: Finding | None) -> ExcerptWindow:
    """The step of middle length, among those in which the delay shows."""
    ranks, steps = (delay.ranks, delay.details.get("steps", ())) if delay else ([], ())
    is_slow = np.isin(matrix.numbers, steps)
    among = np.flatnonzero(is_slow) if is_slow.any() else np.arange(len(is_slow))
    middle = among[np.argsort(matrix.step_ns[among])[(len(among) - 1) // 2]]
    if number:
        return _step(
            matrix,
            f"slow-{number}",
            f"A slow step of {named_ranks(ranks) if ranks else 'the job'}",
            middle,
            ranks,
        )
    title = "A typical step" if 2 * len(among) > len(is_slow) else "A typical slow step"
    return _step(matrix, "typical", title, middle, ranks)


def _ranks_of(findings: list[Finding]) -> list[int]:
    return list(dict.fromkeys(rank for finding in findings for rank in finding.ranks))


def _with_margins(start_ns: int, end_ns: int) -> tuple[int, int]:
    margin = int((end_ns - start_ns) * _MARGIN) + 1
    return int(start_ns) - margin, int(end_ns) + margin


def _step(
    matrix: StepMatrix, name: str, title: str, place: int | np.integer, ranks: list[int]
) -> ExcerptWindow:
    """A step as most ranks ran it, on host and GPU. A clock that is far off cannot widen it."""
    pairs = list(zip(matrix.tracks, matrix.places[:, place], strict=True))
    starts: IntArray = np.array([track.marked.spans.starts[own] for track, own in pairs])
    ends: IntArray = np.array([track.steps.ends[own] for track, own in pairs])
    reach = 2 * int(matrix.step_ns[place])
    first = max(starts.min(), np.sort(starts)[len(starts) // 2] - reach)
    last = min(ends.max(), np.sort(ends)[len(ends) // 2] + reach)
    title = f"{title} (no. {matrix.numbers[place]}, {duration(matrix.step_ns[place])})"
    return ExcerptWindow(name, title, *_with_margins(first, last), ranks)


def _standstill(run: Run, attempt: int, stops: list[Finding]) -> ExcerptWindow:
    query = timeline_query("standstill", attempt=int(attempt))
    [(stood_ns, pace_ns, origin_ns, last_ns)] = stored_rows(run, query)
    reach_ns = _STEPS_AROUND_A_STOP * max(pace_ns, 1_000_000)
    # A dump may begin with the call in which its rank stands.
    start_ns = max(stood_ns - reach_ns, min(origin_ns, stood_ns))
    end_ns = (last_ns or stood_ns) + reach_ns
    ranks = _ranks_of(stops)
    return ExcerptWindow("stop", "Where it stopped", start_ns, end_ns, ranks, stops[0].where)


def _whole(run: Run, ranks: list[int]) -> ExcerptWindow | None:
    for events in ("from kernels union all by name from memops", "from tallied_ranges()"):
        [(first, last)] = stored_rows(
            run, f"select min(start_ns), max(greatest(start_ns, end_ns)) from ({events})"
        )
        if first is not None:
            title = (
                "All that was recorded" if events == "from tallied_ranges()" else "All the GPU work"
            )
            return ExcerptWindow("whole", title, *_with_margins(first, last), ranks)
    return None
