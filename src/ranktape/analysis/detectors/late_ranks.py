"""Detects ranks that hold the others up in a pause, or at either end of the job."""

from collections.abc import Iterator

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput.delays import Delay
from ranktape.analysis.goodput.wording import at, how_often
from ranktape.analysis.kinds import FindingKind
from ranktape.analysis.stragglers.causes import COMPILING, IN_OWN_WORK, IN_PHASE, Cause
from ranktape.util.wording import (
    agreeing,
    as_runs,
    capitalised,
    duration,
    named_places,
    named_ranks,
)

KINDS: tuple[FindingKind, ...] = ()  # these are stragglers too

_MAX_STEPS_LISTED = 1000
_CAUSES = IN_PHASE | {
    "checkpoint": Cause(
        "other",
        "saving a checkpoint",
        "Check the disk or the link that it writes to, and whether it has more to write.",
    ),
    "evaluation": Cause(
        "other", "evaluating", "Give each rank an equal share of the evaluation and its metrics."
    ),
    "compile": COMPILING,
    "rollout": Cause(
        "forward",
        "in its rollouts",
        "Compare the lengths of its episodes, and its environment's speed, with its peers'.",
    ),
    "startup": Cause(
        "other", "starting up", "Do that work ahead of the job, or share it between the ranks."
    ),
    "shutdown": Cause(
        "other", "after the last step", "Do that work after the job has given its GPUs back."
    ),
}


def find(analysis: Analysis) -> Iterator[Finding]:
    for delay in analysis.delays:
        if delay.is_fault(analysis.run_ns):
            yield _finding(analysis, delay)


def _finding(analysis: Analysis, delay: Delay) -> Finding:
    matrix, cause = analysis.matrix, _CAUSES[delay.activity]
    assert matrix
    if matrix.is_opaque and delay.activity == "other":
        cause = IN_OWN_WORK
    late = [track for track, is_late in zip(matrix.tracks, delay.tracks, strict=True) if is_late]
    rows = [analysis.breakdown.processes[track.process_id] for track in late]
    places = named_places([row["node"] for row in rows], [row["pod"] for row in rows])
    who = capitalised(named_ranks(delay.ranks)) + (places and f" ({places})")
    count, share = delay.count, delay.cost_ns / analysis.run_ns
    summary = (
        f"{who} {agreeing(delay.ranks, 'makes', 'make')} the others wait {how_often(count)}, for "
        f"{duration(delay.cost_ns / count)}{' each' if count > 1 else ''}, {share:.0%} of the run. "
        f"{agreeing(delay.ranks, 'It spends', 'They spend')} that time {cause.doing}"
        f"{at(delay.where)}."
    )
    evidence = []
    if delay.steps:
        noun = agreeing(delay.steps, "step", "steps")
        last = ", and after the last step" if delay.repeated_ns else ""
        evidence.append(f"That is in or just before {noun} {as_runs(delay.steps)}{last}.")
    if delay.activity == "rollout" and (periods := analysis.periods):
        rollouts = periods.marked_ns["rollout"].any(axis=0).sum()
        each = duration(periods.length_ns.sum(axis=1).mean() / rollouts)
        evidence.append(f"An iteration, which is a rollout and the steps on it, takes {each}.")
    details = {
        "pattern": "pause",
        "activity": delay.activity,
        "hosts": sorted({row["host"] for row in rows} - {None}),
        "devices": sorted({track.device for track in late if track.device is not None}),
        "steps": delay.steps[:_MAX_STEPS_LISTED],
        "seconds": delay.cost_ns / 1e9,
        "share_of_run": share,
    }
    cost_ms = delay.cost_ns / 1e6 / len(matrix.numbers)
    return Finding(
        "straggler",
        delay.ranks,
        summary,
        cause.advice,
        cause.name,
        cost_ms,
        evidence,
        details,
        delay.where,
    )
