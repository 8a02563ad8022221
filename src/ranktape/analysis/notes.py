"""Names what is normal in training, and might otherwise be taken for a fault."""

from collections.abc import Iterator

import numpy as np

from ranktape.analysis.findings import Finding, capitalised, counted, duration, named_ranks
from ranktape.arrays.grouping import BoolArray
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import PAUSES, Durations, TimeCategory

_MIN_SHARE = 0.01  # of the run
_ONE_OFF, _MIN_ONE_OFF_NS = 3, 200e6


def normal_pauses(breakdown: JobBreakdown, matrix: StepMatrix) -> Iterator[Finding]:
    usual_ns = float(np.median(matrix.step_ns))
    if matrix.warm_up_ns > 1.5 * matrix.warm_up * usual_ns:
        steps = "step takes" if matrix.warm_up == 1 else f"{matrix.warm_up} steps take"
        summary = (
            f"The first {steps} {duration(matrix.warm_up_ns)}, as warming up or compiling does"
        )
        yield Finding("warm_up", [], f"{summary}. That is left out.")

    pauses = matrix.pauses
    for index, kind in enumerate(PAUSES):
        yield from _pause(matrix, kind, pauses[:, :, index])
    yield from _one_off(matrix, usual_ns, pauses.sum(axis=(0, 2)) > 0)

    stepping = {track.process_id for track in matrix.tracks}
    # TensorFlow's parameter server never ends by itself.
    have_finished = all(breakdown.processes[it]["state"] == "finished" for it in stepping)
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


def _pause(matrix: StepMatrix, kind: str, times: Durations) -> Iterator[Finding]:
    longest = times.max(axis=0)
    share = longest.sum() / matrix.run_ns
    if share < _MIN_SHARE:
        return
    is_pausing = times.sum(axis=1) > longest.sum() / 10
    ranks, count = matrix.ranks(is_pausing), int(np.count_nonzero(longest))
    where = "" if is_pausing.all() or not ranks else f" on {named_ranks(ranks)}"
    subject = "Evaluation" if kind == "evaluation" else "Saving a checkpoint"
    summary = (
        f"{subject}{where} takes {duration(longest.sum() / count)}, "
        f"{'once' if count == 1 else counted(count, 'time')}: {share:.0%} of the run."
    )
    yield Finding(kind, ranks, summary, cost_ms_per_step=float(longest.mean() / 1e6))


def _one_off(matrix: StepMatrix, usual_ns: float, is_paused: BoolArray) -> Iterator[Finding]:
    extra = np.where(is_paused, 0, matrix.step_ns - usual_ns)
    is_long = extra > max((_ONE_OFF - 1) * usual_ns, _MIN_ONE_OFF_NS)
    if 0 < is_long.sum() < _ONE_OFF:
        step = int(extra.argmax())
        own = matrix.times[:, :, : TimeCategory.WAITING].sum(axis=2)
        is_slow = own[:, step] - np.median(own, axis=1) > extra[step] / 2
        ranks = [] if is_slow.all() else matrix.ranks(is_slow)
        where = f", spent on {named_ranks(ranks)}" if ranks else ""
        summary = (
            f"Step {matrix.numbers[step]} takes {duration(extra[step])} more than usual{where}"
        )
        yield Finding("long_step", ranks, f"{summary}. That is no pattern yet.")
