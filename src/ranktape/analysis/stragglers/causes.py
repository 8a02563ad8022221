"""Names the cause of an excess, and what to do about it."""

from dataclasses import dataclass
from typing import Any

from ranktape.analysis.cores.shortage import UNKNOWN
from ranktape.analysis.stragglers import thresholds
from ranktape.analysis.stragglers.peers import Excess
from ranktape.model.breakdown.tracks import WORK


@dataclass(frozen=True)
class Cause:
    name: str  # as the JSON report gives it
    doing: str  # completes "It spends that time ..."
    advice: str
    in_kernels: bool = False


_COMPARE = "Compare its inputs' shapes and its share of the model with its peers'."
IN_PHASE = {
    "data": Cause(
        "data",
        "waiting for its data loader",
        "Check the storage and the CPUs that its loader uses, and the size of its samples. "
        "More workers or prefetching hide a short wait.",
    ),
    "forward": Cause("forward", "in the forward pass", _COMPARE),
    "backward": Cause("backward", "in the backward pass", _COMPARE),
    "optimizer": Cause(
        "optimizer",
        "in the optimizer's step",
        "Check how the optimizer's state is sharded or offloaded on this rank.",
    ),
    "gc": Cause(
        "gc",
        "in Python's garbage collector",
        "Call gc.freeze() after set-up, or gc.disable() and then gc.collect() on all ranks at the "
        "same step.",
    ),
    "other": Cause(
        "other",
        "outside the loader, the model and the optimizer",
        "Look at what the loop does there, such as logging. Do it less often, or in a thread.",
    ),
}
# For `other`, where that holds the model too: a step is one call of TensorFlow's or JAX's.
IN_OWN_WORK = Cause(
    "other",
    "in its own work",
    "Compare its script's work, its batches and its cores with its peers'.",
)
COMPILING = Cause(
    "other",
    "compiling while the others do not",
    "Give all ranks the same shapes. In PyTorch, torch._dynamo.mark_dynamic lets them vary.",
)
# Where nothing marks the model, its time is among the rest.
UNMARKED = Cause(
    "other",
    "in code that the recording does not mark",
    "Compare its timeline with a peer's in `ranktape view`, or put ranges around the loop's parts.",
)
NO_CORE = Cause("cpu", "waiting for a core", UNKNOWN.advice)
_SLOW_GPU = Cause(
    "kernels",
    "in kernels that run slower than its peers'",
    "Check that GPU's clocks, power limit and temperature, whether another process uses it, and "
    "whether its batches are larger.",
    in_kernels=True,
)
_SLOW_HOST = Cause(
    "other",
    "in all that its host does, as on a busy or throttled CPU",
    "Check its CPU limit and affinity, what else runs on its node, and whether its batches are "
    "larger.",
)
_IDLE_GPU = Cause(
    "other",
    "idle, for no reason that its host shows",
    "Check whether another process shares that GPU, and what its streams wait for.",
)


def cause_of(excess: Excess, cells: Any, on_gpu: bool) -> Cause:
    """The cause of the excess in `cells`, an index into arrays of shape (tracks, steps)."""
    extra, usual = (times[cells].mean(axis=0) for times in (excess.by_phase, excess.usual_by_phase))
    phase = int(extra.argmax())
    cause = IN_PHASE[WORK[phase]]
    if excess.held[cells].mean() > extra.clip(min=0).sum():
        return _IDLE_GPU
    is_large = usual > thresholds.MIN_PHASE * usual.sum()
    slowdowns = extra / usual.clip(min=1)
    is_spread = (
        is_large[phase] and (slowdowns[is_large] > thresholds.ALIKE * slowdowns[phase]).sum() > 1
    )
    if not on_gpu or excess.is_mostly_on_host(cells):
        return _SLOW_HOST if is_spread else cause
    if is_spread or WORK[phase] == "other":
        return _SLOW_GPU
    return Cause(cause.name, f"in {cause.name} kernels", cause.advice, in_kernels=True)
