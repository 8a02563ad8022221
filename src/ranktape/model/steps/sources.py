"""What can mark a job's steps, and what each kind of mark lets an analysis assume."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StepSource:
    name: str  # as in the column `steps.source`
    ends_with_work: bool = False  # so an evaluation or a checkpoint falls between two steps
    is_numbered: bool = False  # every rank gives a step the same number
    is_guess: bool = False  # taken from what repeats
    has_phases: bool = True  # false if a step is one call, with no passes or collectives seen
    lacks_lead_in: bool = False  # the first step starts with its range, so it has no data loading
    is_on_gpu: bool = False  # a kernel marks each step
    # It learns nothing, so it is not compared with learners. The time before a step is idle.
    generates: bool = False
    varies: bool = False  # the steps do different work, so a long one is no warm-up and no fault
    marked_by: str = ""  # what the steps' `name` names, if it is worth showing
    framework: str = ""  # whose call a step is, where it has no phases
    stands_in: str = ""  # what the steps are, where they are found for lack of an optimizer


STEP_SOURCES = {
    source.name: source
    for source in (
        StepSource("optimizer", ends_with_work=True, is_numbered=True),
        StepSource("backward", ends_with_work=True, is_numbered=True, stands_in="backward passes"),
        StepSource("data", ends_with_work=True, is_numbered=True, stands_in="batches"),
        StepSource("forward", ends_with_work=True, is_numbered=True, stands_in="forward calls"),
        StepSource(
            "request",
            ends_with_work=True,
            is_numbered=True,
            generates=True,
            stands_in="requests",
        ),
        StepSource(
            "rollout", ends_with_work=True, is_numbered=True, generates=True, stands_in="rollouts"
        ),
        *(
            StepSource(
                framework.lower(),
                ends_with_work=True,
                is_numbered=True,
                has_phases=False,
                marked_by=f"{framework}'s",
                framework=framework,
            )
            for framework in ("TensorFlow", "JAX")
        ),
        StepSource("serving", generates=True, varies=True, marked_by="the server's range"),
        StepSource("profiler", is_numbered=True),
        StepSource("range", lacks_lead_in=True, marked_by="the range"),
        StepSource("pattern", is_guess=True, marked_by="the range"),
        StepSource("kernel", is_guess=True, marked_by="the kernel", is_on_gpu=True),
    )
}


def step_source(name: str) -> StepSource:
    """A source that only a later release knows has no capability."""
    return STEP_SOURCES.get(name) or StepSource(name)
