"""A rank that skipped a batch. Its collectives still pair up, so the job stops only much later."""

from ranktape.analysis.failures.describe import phase_of
from ranktape.analysis.failures.final_state import FinalState
from ranktape.analysis.findings import Finding
from ranktape.util.wording import counted

_OUT_OF_STEP = ("never_entered", "exited_early", "different_collective", "different_size", "cycle")


def with_skipped_batch(final: FinalState, finding: Finding) -> Finding:
    """Adds the batch to a finding on ranks that are out of step, if a culprit skipped one."""
    if not finding.is_fault or finding.details.get("reason") not in _OUT_OF_STEP:
        return finding
    is_mismatch = "versions" in finding.details  # where a tie may have blamed the wrong side
    skips = [
        skip
        for skip in final.query("skipped_batches")
        if is_mismatch or (skip[0] in finding.ranks and _is_between_steps(final, skip[0]))
    ]
    if not skips:
        return finding
    rank, count, batch, step, has_loader = skips[0]
    which = f"batch {batch} of an epoch" if has_loader else f"batch {batch}"
    when = "" if step is None else f", in step {step}"
    finding.summary = (
        f"Rank {rank} skipped {which} (counted from 0){when}: it ran no backward pass for it, "
        f"and so fell behind the others by {counted(count, 'backward pass')}. "
        f"{finding.summary}"
    )
    finding.advice = (
        "Skip a batch on all ranks or on none: agree on it with an all_reduce, or run backward on "
        "a loss of zero."
    )
    if is_mismatch:
        finding.ranks = sorted(skip[0] for skip in skips)
    finding.details["skipped"] = {"rank": rank, "batch": batch, "step": step, "batches": count}
    return finding


def _is_between_steps(final: FinalState, number: int) -> bool:
    """A rank that is stuck in its model or its loader has another fault."""
    return number in final.ranks and phase_of(final, final.ranks[number]) == "other"
