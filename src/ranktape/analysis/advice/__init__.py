"""What to change in a job, ranked by the time that it could save. See docs/bottleneck.md."""

from collections.abc import Iterable

from ranktape.analysis.advice import (
    allocation,
    attention,
    communication,
    compiling,
    copies,
    debugging,
    first_use,
    fusion,
    host,
    layout,
    loader,
    memory,
    precision,
    synchronising,
    uneven,
)
from ranktape.analysis.advice.advice import Advice
from ranktape.analysis.advice.context import AdviceContext
from ranktape.analysis.findings import Finding

__all__ = ["Advice", "give_advice"]


def give_advice(context: AdviceContext, stragglers: Iterable[Finding] = ()) -> list[Advice]:
    """Without a sample, no operator is named, and there is no advice on kernels."""
    recompiles = compiling.find_recompiles(context)
    modes = debugging.find_modes(context)
    found = [*compiling.advise(context, recompiles), *debugging.advise(context, modes)]
    if context.judged_ns > 0:
        compiling_ns = compiling.lost_ns(context, recompiles)
        found += loader.advise(context, stragglers)
        found += communication.advise(context)
        found += uneven.advise(context, loader.lost_ns(context) + compiling_ns)
        if context.has_gpu and not context.is_starting_up:
            if not any(mode.synchronises for mode in modes):
                found += synchronising.advise(context)
            found += host.advise(context, compiling_ns)
            found += allocation.advise(context)
            found += copies.advise(context)
        if context.has_gpu:
            found += first_use.advise(context)
            found += precision.advise(context)
            found += layout.advise(context)
            found += attention.advise(context)
            found += fusion.advise(context)
            found += memory.advise(context)
    return sorted(found, key=lambda advice: -(advice.saving_ms or 0))
