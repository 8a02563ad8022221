"""torch.compile compiling the same code again."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ranktape.analysis.advice.advice import Advice
from ranktape.analysis.advice.context import MIN_SHARE, AdviceContext
from ranktape.arrays.grouping import FloatArray, IntArray, as_arrays
from ranktape.arrays.intervals import Intervals
from ranktape.model.steps.phases import by_process
from ranktape.util.wording import counted, duration

_CHANGE = (
    "Run with TORCH_LOGS=recompiles to see which guard fails. If it is a size, pad to a few fixed "
    "sizes, or use torch._dynamo.mark_dynamic or dynamic=True. If it is a Python number that "
    "changes, pass it as a tensor."
)


@dataclass(frozen=True)
class Recompiles:
    """One process's recompilations, in order. The arrays have shape (recompilations,)."""

    spans: Intervals
    frames: IntArray  # PyTorch's numbers for the compiled functions
    versions: IntArray
    loop_ns: int  # from the end of the first step, which is expected to compile


def find_recompiles(context: AdviceContext) -> dict[int, Recompiles]:
    if not context.may_have_range("name >= 'Torch' and name < 'Torci'"):
        return {}
    run, query = context.run, context.query("recompiles", attempt=context.breakdown.attempt)
    rows = run.stored("recompiles", query, lambda: run.sql(query).to_arrow())
    tracks = context.matrix.tracks if context.matrix and context.steps else []
    loops = {track.process_id: track.marked.spans.ends for track in tracks if len(track.steps) > 1}
    found = {}
    for owner, own in by_process(as_arrays(rows)).items():
        first_ns, last_ns = own["opened_ns"][0], own["closed_ns"][0]
        if owner in loops:
            first_ns, last_ns = loops[owner][[0, -1]]
        kept = (own["start_ns"] >= first_ns) & (own["end_ns"] <= last_ns)
        if kept.any():
            spans = Intervals(own["start_ns"], own["end_ns"])[kept].merged()
            frames, versions = own["frame"][kept], own["version"][kept]
            found[owner] = Recompiles(spans, frames, versions, int(last_ns - first_ns))
    return found


def lost_ns(context: AdviceContext, recompiles: dict[int, Recompiles]) -> FloatArray:
    lost = np.zeros_like(context.length_ns)
    if context.matrix:
        for index, track in enumerate(context.matrix.tracks):
            if own := recompiles.get(track.process_id):
                steps = track.marked.spans[context.matrix.places[index]]
                lost[index] = own.spans.covered_within(steps)
    return lost


def advise(context: AdviceContext, recompiles: dict[int, Recompiles]) -> Iterator[Advice]:
    totals = {
        owner: int((own.spans.ends - own.spans.starts).sum()) for owner, own in recompiles.items()
    }
    if not totals:
        return
    owner = max(totals, key=totals.__getitem__)
    worst, total_ns, count = recompiles[owner], totals[owner], len(recompiles[owner].frames)
    # One early recompile is how PyTorch learns that a size varies.
    is_early = count == 1 and not lost_ns(context, recompiles).any()
    if is_early or total_ns < MIN_SHARE * worst.loop_ns:
        return
    frame = int(np.bincount(worst.frames).argmax())
    versions = int(worst.versions[worst.frames == frame].max()) + 1
    times = "once" if count == 1 else counted(count, "time")
    yield Advice(
        "recompilation",
        f"torch.compile compiles again {times}, which takes {duration(total_ns)} of "
        f"{duration(worst.loop_ns)}.",
        _CHANGE,
        [f"Compiled function {frame} has {versions} versions, each made when no other fitted."],
        total_ns / 1e6,
        total_ns / worst.loop_ns,
        total_ns / 1e6 / _later_steps(context) if context.steps else None,
        context.ranks_of(totals),
        {"recompiles": count, "frame": frame, "versions": versions},
    )


def _later_steps(context: AdviceContext) -> int:
    return max(len(context.matrix.tracks[0].steps) - 1, 1) if context.matrix else 1
