"""What to change in a job, ranked by the time that it could save. See docs/advice.md."""

from typing import TYPE_CHECKING

from ranktape.analysis.advice import (
    communication,
    compiling,
    copies,
    debugging,
    host,
    loader,
    memory,
    precision,
    synchronising,
    uneven,
)
from ranktape.analysis.advice.advice import Advice
from ranktape.analysis.advice.context import set_scene
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.store.run import Run

if TYPE_CHECKING:
    from ranktape.model.operators.sample import Sample

__all__ = ["Advice", "give_advice"]


def give_advice(
    run: Run, breakdown: JobBreakdown, matrix: StepMatrix | None, sample: "Sample | None" = None
) -> list[Advice]:
    """Without a `sample`, no operator is named, and there is no advice on tensor cores."""
    scene = set_scene(run, breakdown, matrix, sample)
    recompiles = compiling.find_recompiles(scene)
    modes = debugging.find_modes(scene)
    found = [*compiling.advise(scene, recompiles), *debugging.advise(scene, modes)]
    if scene.judged_ns > 0:
        compiling_ns = compiling.lost_ns(scene, recompiles)
        found += loader.advise(scene)
        found += communication.advise(scene)
        found += uneven.advise(scene, loader.lost_ns(scene) + compiling_ns)
        if scene.has_gpu:
            if not any(mode.synchronises for mode in modes):
                found += synchronising.advise(scene)
            found += host.advise(scene, compiling_ns)
            found += copies.advise(scene)
            found += precision.advise(scene)
            found += memory.advise(scene)
    return sorted(found, key=lambda advice: -(advice.saving_ms or 0))
