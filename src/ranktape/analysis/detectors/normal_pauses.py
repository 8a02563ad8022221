"""Names what is normal in training, and might otherwise be taken for a fault."""

from collections.abc import Iterator

import numpy as np

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput.thresholds import MIN_COST
from ranktape.analysis.kinds import FindingKind
from ranktape.arrays.grouping import BoolArray, FloatArray
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import PAUSES, Durations, TimeCategory
from ranktape.util.wording import capitalised, counted, duration, named_ranks

KINDS = (
    FindingKind("warm_up", "Warm-up", explains_stall=True),
    FindingKind("checkpoint", "Checkpoint", explains_stall=True),
    FindingKind("evaluation", "Evaluation", explains_stall=True),
    FindingKind("long_step", "Long step"),
    FindingKind("idle_rank", "Idle rank"),
)

_SLOW_WARM_UP = 1.5  # times the usual step; a quicker warm-up would not be noticed
_MIN_PAUSE_SHARE = 0.01  # of the run
_MIN_PART_IN_PAUSES = 0.1  # of all the pauses' time, for a rank to be named
# A long step takes this many times the usual one, and is long enough for a person to notice.
_LONG_STEP_RATIO, _MIN_LONG_STEP_EXTRA_NS = 3, 200e6
_MAX_LONG_STEPS = 2  # more are a pattern, which the straggler search or the advice explains


def find(analysis: Analysis) -> Iterator[Finding]:
    breakdown, matrix = analysis.breakdown, analysis.matrix
    if matrix is None:
        return
    usual_ns = float(np.median(matrix.step_ns))
    if matrix.warm_up_ns > _SLOW_WARM_UP * matrix.warm_up * usual_ns:
        steps = "step takes" if matrix.warm_up == 1 else f"{matrix.warm_up} steps take"
        summary = (
            f"The first {steps} {duration(matrix.warm_up_ns)}, as warming up or compiling does"
        )
        yield Finding("warm_up", [], f"{summary}. That is left out.")

    pauses = matrix.pauses
    costly = [delay for delay in analysis.delays if delay.cost_ns >= MIN_COST * analysis.run_ns]
    faults = {delay.activity for delay in costly if not delay.is_routine}
    for index, kind in enumerate(PAUSES):
        if kind not in faults:
            own = analysis.periods.marked_ns[kind] if analysis.periods else pauses[:, :, index]
            yield from _pause(matrix, kind, own, analysis.run_ns)
    is_explained = pauses.sum(axis=(0, 2)) > 0
    for delay in costly:
        # The ranks that waited may have done so in the next step.
        is_explained |= np.isin(matrix.numbers, np.add.outer(delay.steps, [0, 1]))
    yield from _long_step(matrix, usual_ns, is_explained)

    stepping = {track.process_id for track in matrix.tracks}
    # TensorFlow's parameter server never ends by itself.
    have_finished = all(breakdown.processes[key]["state"] == "finished" for key in stepping)
    idle = [
        row["rank"]
        for key, row in breakdown.processes.items()
        if key not in stepping and row["role"] == "main" and row["rank"] is not None
        if row["state"] not in ("failed", "killed") or (matrix.is_opaque and have_finished)
    ]
    if idle:
        ending = "s" if len(idle) == 1 else ""
        summary = (
            f"{capitalised(named_ranks(idle))} take{ending} few steps or none, as a parameter "
            f"server or an evaluator does, and {'is' if ending else 'are'} not compared."
        )
        yield Finding("idle_rank", idle, summary)


def _pause(
    matrix: StepMatrix, kind: str, times: Durations | FloatArray, run_ns: float
) -> Iterator[Finding]:
    longest = times.max(axis=0)
    share = longest.sum() / run_ns
    if share < _MIN_PAUSE_SHARE:
        return
    is_pausing = times.sum(axis=1) > _MIN_PART_IN_PAUSES * longest.sum()
    ranks, count = matrix.ranks(is_pausing), int(np.count_nonzero(longest))
    where = "" if is_pausing.all() or not ranks else f" on {named_ranks(ranks)}"
    subject = "Evaluation" if kind == "evaluation" else "Saving a checkpoint"
    summary = (
        f"{subject}{where} takes {duration(longest.sum() / count)}, "
        f"{'once' if count == 1 else counted(count, 'time')}: {share:.0%} of the run."
    )
    yield Finding(kind, ranks, summary, cost_ms_per_step=float(longest.mean() / 1e6))


def _long_step(matrix: StepMatrix, usual_ns: float, is_paused: BoolArray) -> Iterator[Finding]:
    extra = np.where(is_paused, 0, matrix.step_ns - usual_ns)
    is_long = extra > max((_LONG_STEP_RATIO - 1) * usual_ns, _MIN_LONG_STEP_EXTRA_NS)
    if 0 < is_long.sum() <= _MAX_LONG_STEPS:
        step = int(extra.argmax())
        own = matrix.times[:, :, : TimeCategory.WAITING].sum(axis=2)
        is_slow = own[:, step] - np.median(own, axis=1) > extra[step] / 2
        ranks = [] if is_slow.all() else matrix.ranks(is_slow)
        where = f", spent on {named_ranks(ranks)}" if ranks else ""
        summary = (
            f"Step {matrix.numbers[step]} takes {duration(extra[step])} more than usual{where}"
        )
        yield Finding("long_step", ranks, f"{summary}. That is no pattern yet.")
