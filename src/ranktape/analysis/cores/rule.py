"""Whether some extra time is a wait for a core. The report and the live verdict share this."""

from typing import NamedTuple

from ranktape.analysis.cores import thresholds


class CoreTime(NamedTuple):
    """Of the loop's thread, in a step."""

    on_cpu_ns: float
    wait_ns: float


def is_wait_for_core(excess_ns: float, own: CoreTime, usual: CoreTime, unseen_ns: float) -> bool:
    """`unseen_ns` is the part of the excess in which another thread did the rank's work."""
    seen_ns = excess_ns - min(max(unseen_ns, 0), thresholds.MAX_UNSEEN * excess_ns)
    work_ns = max(own.on_cpu_ns - usual.on_cpu_ns, 0)
    # On a busy node more work brings more waiting with it, and is still the cause.
    wait_ns = own.wait_ns - usual.wait_ns * (1 + work_ns / max(usual.on_cpu_ns, 1))
    allowed_ns = max(
        thresholds.MORE_WORK * usual.on_cpu_ns, thresholds.MORE_WORK_OF_EXCESS * seen_ns
    )
    is_awake = own.wait_ns - usual.wait_ns + work_ns >= thresholds.EXPLAINS * seen_ns
    return is_awake and wait_ns >= thresholds.MIN_WAITED * seen_ns > 0 and work_ns <= allowed_ns


def may_be_a_pool(excess_ns: float, own: CoreTime, usual: CoreTime, phase: str) -> bool:
    """Whether to ask the survey: the loop's thread spins or sleeps while its pool waits."""
    is_computing = phase in ("forward", "backward", "optimizer")
    return is_computing and own.wait_ns - usual.wait_ns >= thresholds.HINTS * excess_ns > 0
