"""Finds ranks that all wait for a core, so that none of them stands out."""

import numpy as np

from ranktape.analysis.cores import thresholds
from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput.periods import lower_median
from ranktape.analysis.stragglers.core_waits import CoreWaits
from ranktape.arrays.grouping import FloatArray
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.tracks import TimeCategory
from ranktape.util.wording import agreeing, capitalised, duration, named_places, named_ranks

_MAX_STEPS_LISTED = 1000


def costs_ns(waits: CoreWaits) -> FloatArray:
    """For each step, the longest wait of any rank, since the others wait for that rank."""
    wait_ns = np.nan_to_num(waits.wait_ns)
    if waits.matrix.on_gpu:  # only as far as its GPU starved
        idle = slice(TimeCategory.IDLE_HOST_BOUND, TimeCategory.IDLE_UNEXPLAINED)
        wait_ns = np.minimum(wait_ns, waits.matrix.times[:, :, idle].sum(axis=2))
    longest_ns: FloatArray = np.minimum(wait_ns.max(axis=0), waits.matrix.step_ns)
    return longest_ns


def do_all_wait(waits: CoreWaits) -> bool:
    """Whether most ranks wait, and that costs much of a usual step."""
    if not waits.is_known.all():
        return False
    step_ns = float(np.median(waits.matrix.step_ns))
    least_ns = max(thresholds.MIN_SHARED * step_ns, thresholds.MIN_SHARED_NS)
    usual_ns = lower_median(waits.wait_ns.mean(axis=1))
    return bool(np.median(costs_ns(waits)) > least_ns and usual_ns > least_ns / 2)


def describe_shared(
    waits: CoreWaits, breakdown: JobBreakdown, run_ns: float, cost_ns: float, is_fault: bool
) -> Finding:
    matrix, means_ns = waits.matrix, np.nan_to_num(waits.wait_ns).mean(axis=1)
    shortage = waits.shortage(int(means_ns.argmax()))
    is_sharer = np.array([track.rank in shortage.sharers for track in matrix.tracks])
    chosen = np.flatnonzero(is_sharer | (means_ns > means_ns.max() / 2))
    ranks, tracks = matrix.ranks(chosen), [matrix.tracks[track] for track in chosen]
    rows = [breakdown.processes[track.process_id] for track in tracks]
    places = named_places([row["node"] for row in rows], [row["pod"] for row in rows])
    who = capitalised(named_ranks(ranks)) + (places and f" ({places})") if ranks else "The job"
    step_ns, total_ns = float(matrix.step_ns.mean()), cost_ns * len(matrix.numbers)
    share = min(total_ns / run_ns, 1)
    # The loop's thread has only its own part of a pool's wait.
    about = "at least" if shortage.way == "threads" else "about"
    summary = (
        f"{who} {agreeing(ranks or [0], 'waits', 'all wait')} for a core, which costs {about} "
        f"{duration(cost_ns)} of a step of {duration(step_ns)}, and {share:.0%} of the run. "
        f"{shortage.fact}"
    )
    on_cpu_ns, wait_ns = float(np.nanmean(waits.on_cpu_ns[chosen])), float(means_ns[chosen].mean())
    return Finding(
        "straggler" if is_fault else "cpu_wait",
        ranks,
        summary.strip(),
        shortage.advice,
        "cpu",
        cost_ns / 1e6,
        [f"In a step, a rank's loop runs for {duration(on_cpu_ns)} and waits {duration(wait_ns)}."],
        {
            "pattern": "shared",
            "hosts": sorted({row["host"] for row in rows} - {None}),
            "devices": sorted({track.device for track in tracks if track.device is not None}),
            "steps": matrix.numbers[:_MAX_STEPS_LISTED].tolist(),
            "seconds": total_ns / 1e9,
            "share_of_run": share,
            "share_of_step": cost_ns / step_ns,
            "step_ms": step_ns / 1e6,
            "step_ms_without": (step_ns - cost_ns) / 1e6,
            "is_replayed": False,
            "excess_ms": {},
            "places": [],
            "throttled": "cpu" if shortage.way == "quota" else None,
            "cores": {"way": shortage.way, "on_cpu_ms": on_cpu_ns / 1e6, "wait_ms": wait_ns / 1e6},
        },
    )
