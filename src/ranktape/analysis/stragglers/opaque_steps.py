"""The cause and the line of an excess in steps that are one call, as TensorFlow's and JAX's are."""

from ranktape.analysis.stacks import Stacks, Usual
from ranktape.analysis.stragglers import thresholds
from ranktape.analysis.stragglers.causes import IN_PHASE, Cause
from ranktape.analysis.stragglers.evidence import Comparison
from ranktape.analysis.stragglers.peers import Excess
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import WORK
from ranktape.util.frames import is_loader

_IN_SCRIPT = Cause(
    "other",
    "in the script, before it hands the step over",
    "Look at what the loop does there, such as logging. Do it less often, or in a thread.",
)


def explain_opaque(
    matrix: StepMatrix, stacks: Stacks, excess: Excess, comparison: Comparison
) -> tuple[Cause, str | None]:
    culprit, peers, steps = comparison.culprit, comparison.peers, comparison.steps
    total_ns = comparison.excess_ns * len(steps)

    def time_of(index: int) -> Usual:
        track = matrix.tracks[index]
        spans = track.marked.spans[matrix.places[index, steps]]
        return Usual(track.process_id, track.marked.tid, spans)

    own, usual = time_of(culprit), time_of(peers[0]) if peers else None
    in_loop = stacks.where(own.process_id, own.tid, own.spans, total_ns, usual)
    script_ns = matrix.in_script_ns[:, steps].mean(axis=1)
    more_ns = script_ns[culprit] - (script_ns[peers].mean() if peers else 0)
    if more_ns > thresholds.EXPLAINS * comparison.excess_ns:
        return IN_PHASE["data"] if is_loader(in_loop) else _IN_SCRIPT, in_loop

    where = stacks.in_callbacks(own.process_id, own.tid, own.spans, total_ns) or in_loop
    phase = WORK[int(excess.by_phase[culprit, steps].mean(axis=0).argmax())]
    if phase != "other":
        return IN_PHASE[phase], where
    framework = matrix.tracks[culprit].marked.capabilities.framework
    advice = "Compare its batches' shapes and its cores with its peers'"
    if not matrix.keeps_in_step:
        advice += ", and check its link to any parameter servers"
    doing = "at work inside" if matrix.keeps_in_step else "inside"
    return Cause("other", f"{doing} {framework}'s step", f"{advice}."), where
