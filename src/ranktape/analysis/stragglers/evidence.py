"""What differs between a culprit and its peers, down to the module, operator or kernel."""

import statistics
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ranktape.analysis.stored import stored_rows
from ranktape.analysis.stragglers import thresholds
from ranktape.analysis.stragglers.causes import Cause
from ranktape.arrays.grouping import IntArray
from ranktape.arrays.intervals import Intervals
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.time_by_name import Name, NameTime, noun, shown, time_by_name
from ranktape.model.breakdown.tracks import RankTrack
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


@dataclass(frozen=True)
class Comparison:
    """A culprit and its peers. Tracks and steps are indices into the step matrix."""

    culprit: int
    peers: list[int]
    steps: IntArray
    excess_ns: float  # in each of those steps


def gather_evidence(run: Run, matrix: StepMatrix, comparison: Comparison, cause: Cause) -> Evidence:
    evidence = Evidence()
    if comparison.peers:
        _add_places(evidence, run, matrix, comparison, cause)
        _add_throttling(evidence, run, matrix, comparison)
    if not cause.in_kernels:
        _add_stacks(evidence, run, matrix, comparison)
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


def _add_stacks(evidence: Evidence, run: Run, matrix: StepMatrix, comparison: Comparison) -> None:
    track = matrix.tracks[comparison.culprit]
    steps = track.marked.spans[matrix.places[comparison.culprit, comparison.steps]]
    key = track.process_id, track.marked.tid, steps.starts.tobytes(), steps.ends.tobytes()
    frames = Counter(run.stored("frames", key, lambda: _count_frames(run, track, steps)))
    share = comparison.excess_ns / (steps.ends - steps.starts).mean()
    for frame, count in frames.most_common(1):
        if count >= thresholds.MIN_STACKS and abs(count / frames.total() - share) < share / 2:
            evidence.lines.append(f"{count:,} of {frames.total():,} Python stacks end in {frame}.")


def _count_frames(run: Run, track: RankTrack, steps: Intervals) -> dict[str, int]:
    """How many of the loop's Python samples within these steps end in each frame."""
    samples = run.sql(
        "select start_ns, name from samples "
        "where kind = 'python' and process_id = ? and tid = ? and start_ns between ? and ?",
        [track.process_id, track.marked.tid, int(steps.starts[0]), int(steps.ends[-1])],
    ).to_arrow()
    times = samples["start_ns"].to_numpy()
    is_inside = times < steps.ends[np.searchsorted(steps.starts, times, "right") - 1]
    return Counter(samples["name"].filter(is_inside).to_pylist())
