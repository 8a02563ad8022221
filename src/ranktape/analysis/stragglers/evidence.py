"""What differs between a culprit and its peers, down to the module, operator or kernel."""

import statistics
from dataclasses import dataclass, field
from typing import Any

from ranktape.analysis.stacks import Stacks, Usual
from ranktape.analysis.stored import stored_rows
from ranktape.analysis.stragglers import thresholds
from ranktape.analysis.stragglers.causes import IN_PHASE, Cause
from ranktape.arrays.grouping import IntArray
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.time_by_name import Name, NameTime, noun, shown, time_by_name
from ranktape.store.pushdown import of_processes
from ranktape.store.run import Run
from ranktape.util.queries import load_query
from ranktape.util.wording import duration

_MAX_STEPS, _MAX_PLACES = 100, 3  # whose events are read; and names that are given
_THROTTLES = {
    "Throttled by Power": ("gpu", "Its GPU is slowed by its power limit"),
    "Throttled by Heat": ("gpu", "Its GPU is slowed by heat"),
    "Throttled by Hardware": ("gpu", "Its GPU is slowed by a hardware signal"),
    "Cgroup CPU Throttled": ("cpu", "Its CPU limit throttles it"),
}


@dataclass
class Evidence:
    lines: list[str] = field(default_factory=list)
    places: list[dict[str, Any]] = field(default_factory=list)
    throttled: str | None = None  # `gpu` or `cpu`
    throttling: str = ""
    where: str | None = None


@dataclass(frozen=True)
class Comparison:
    """A culprit and its peers. Tracks and steps are indices into the step matrix."""

    culprit: int
    peers: list[int]
    steps: IntArray
    excess_ns: float  # in each of those steps


def gather_evidence(
    run: Run, stacks: Stacks, matrix: StepMatrix, comparison: Comparison, cause: Cause
) -> Evidence:
    evidence = Evidence()
    if comparison.peers:
        _add_places(evidence, run, matrix, comparison, cause)
        _add_throttling(evidence, run, matrix, comparison)
    if not cause.in_kernels:
        evidence.where = _where(stacks, matrix, comparison, cause)
    return evidence


def _add_places(
    evidence: Evidence, run: Run, matrix: StepMatrix, comparison: Comparison, cause: Cause
) -> None:
    costs = time_by_name(
        run,
        matrix,
        dict.fromkeys((comparison.culprit, *comparison.peers), comparison.steps[:_MAX_STEPS]),
    )
    own = {
        name: cost
        for name, cost in costs[comparison.culprit].items()
        if (name[0] in ("kernel", "copy")) == cause.in_kernels
    }

    def usual(name: Name) -> NameTime:
        theirs = sorted(
            (costs[peer].get(name, NameTime()) for peer in comparison.peers),
            key=lambda time: time.mean_ns,
        )
        return theirs[(len(theirs) - 1) // 2]

    extra = {name: cost.mean_ns - usual(name).mean_ns for name, cost in own.items()}
    if cause.in_kernels:
        ranked = sorted(extra, key=lambda name: -extra[name])
        chosen = [
            name
            for name in ranked
            if extra[name] > thresholds.MIN_PART_NAMED * comparison.excess_ns
        ]
    else:
        # Of all the ranges that hold the delay, the shortest is the innermost.
        holding = [
            name for name in extra if extra[name] > thresholds.EXPLAINS * comparison.excess_ns
        ]
        holding.sort(key=lambda name: -own[name].mean_ns)
        chosen = list({noun(name[0]): name for name in holding}.values())
        chosen.sort(key=lambda name: own[name].mean_ns)
    for name in chosen[:_MAX_PLACES]:
        mine, theirs = own[name], usual(name)
        line = f"The {shown(name)} takes {duration(mine.mean_ns)} in a step"
        if not theirs.calls:
            line += ", and its peers do not run it"
        else:
            line += f", against {duration(theirs.mean_ns)}"
            if abs(mine.calls - theirs.calls) > max(0.5, thresholds.CALLS_DIFFER * theirs.calls):
                line += f" ({mine.calls:,.0f} calls against {theirs.calls:,.0f})"
        evidence.lines.append(line + ".")
        times = {"ms_per_step": mine.mean_ns / 1e6, "peers_ms_per_step": theirs.mean_ns / 1e6}
        evidence.places.append({"kind": name[0], "name": name[1], **times})


def _add_throttling(
    evidence: Evidence, run: Run, matrix: StepMatrix, comparison: Comparison
) -> None:
    culprit, *peers = (
        matrix.tracks[track].process_id for track in (comparison.culprit, *comparison.peers)
    )
    steps = matrix.tracks[comparison.culprit].steps[matrix.places[comparison.culprit]]
    query = load_query(
        "analysis.stragglers",
        "throttling",
        condition=of_processes([culprit, *peers]),
        start_ns=steps.starts[0],
        end_ns=steps.ends[-1],
    )
    means = {(owner, name): mean for owner, name, mean in stored_rows(run, query)}

    def usual(name: str) -> float:
        return float(statistics.median(means.get((peer, name), 0) for peer in peers))

    for name, (part, words) in _THROTTLES.items():
        if (own := means.get((culprit, name), 0)) > usual(name) + thresholds.THROTTLED_POINTS:
            evidence.throttled, evidence.throttling = part, f"{words}."
            evidence.lines.append(f"{words} {own:.0f}% of the time, against {usual(name):.0f}%.")
    if (
        0
        < (clock := means.get((culprit, "SM Clock"), 0))
        < thresholds.LOW_CLOCK * usual("SM Clock")
    ):
        evidence.lines.append(
            f"Its GPU runs at {clock:,.0f} MHz, against {usual('SM Clock'):,.0f}."
        )
        if not evidence.throttled:
            evidence.throttled, evidence.throttling = "gpu", "Its GPU runs at a lower clock."


def _where(stacks: Stacks, matrix: StepMatrix, comparison: Comparison, cause: Cause) -> str | None:
    def time_of(index: int) -> Usual:
        track = matrix.tracks[index]
        spans = track.marked.since_last[matrix.places[index, comparison.steps]]
        return Usual(track.process_id, track.marked.tid, spans)

    process_id, tid, spans, _ = time_of(comparison.culprit)
    excess_ns = comparison.excess_ns * len(comparison.steps)
    usual = time_of(comparison.peers[0]) if comparison.peers else None
    # With few samples, chance may favour a function of another phase.
    phase = "other" if cause == IN_PHASE["other"] else None
    # A peer may wait on the very line on which the culprit works, as in backward.
    return stacks.where(process_id, tid, spans, excess_ns, usual, phase) or stacks.where(
        process_id, tid, spans
    )
