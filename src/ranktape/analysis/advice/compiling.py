"""torch.compile compiling the same code again."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ranktape.analysis.advice.advice import Advice
from ranktape.analysis.advice.context import MIN_SHARE, AdviceContext
from ranktape.analysis.compiles import compile_rows
from ranktape.analysis.report import CompileRow
from ranktape.arrays.grouping import FloatArray, IntArray, as_arrays
from ranktape.arrays.intervals import Intervals
from ranktape.model.steps.phases import by_process
from ranktape.util.wording import agreeing, counted, duration, named_ranks

# By what the failed guard says. The first that fits counts.
_CHANGES = {
    r"size mismatch|stride mismatch|\.size\(\)": "Pad that input to a few fixed sizes, or mark "
    "the size that varies with torch._dynamo.mark_dynamic.",
    r"^len\(": "Pad that list to a fixed length, or loop over it outside the compiled function.",
    r"== -?\d": "Pass that number as a tensor, or keep it out of the compiled function.",
    r".": "Keep what that guard tests the same from call to call, or move it out of the compiled "
    "function.",
}
_JAX_WARM_UP = 3
_IN_JAX = (
    "Call jax.jit once, outside the loop. If shapes vary, pad them to a few fixed ones, and pass "
    "what changes as an array, not as a static argument. JAX_EXPLAIN_CACHE_MISSES=true gives each "
    "reason."
)
_WITHOUT_REASON = (
    "Run with TORCH_LOGS=recompiles to see which guard fails. If it is a size, pad to a few fixed "
    "sizes, or use torch._dynamo.mark_dynamic or dynamic=True. If it is a Python number that "
    "changes, pass it as a tensor."
)


@dataclass(frozen=True)
class Recompiles:
    """One process's recompilations, in order. `frames` and `versions` have an item for each."""

    spans: Intervals
    frames: IntArray  # PyTorch's numbers for the compiled functions
    versions: IntArray
    loop_ns: int  # from the end of the first step, which is expected to compile


def find_recompiles(context: AdviceContext) -> dict[int, Recompiles]:
    is_recorded = context.may_have_range("kind = 'compile'")
    if not is_recorded and not context.may_have_range("name >= 'Torch' and name < 'Torci'"):
        return {}
    name = "recorded_recompiles" if is_recorded else "recompiles"
    run, query = context.run, context.query(name, attempt=context.breakdown.attempt)
    rows = run.stored("recompiles", query, lambda: run.sql(query).to_arrow())
    tracks = context.matrix.tracks if context.matrix and context.steps else []
    loops = {track.process_id: track.marked.spans.ends for track in tracks if len(track.steps) > 1}
    found = {}
    for owner, own in by_process(as_arrays(rows)).items():
        first_ns, last_ns = own["opened_ns"][0], own["closed_ns"][0]
        if owner in loops:
            first_ns, last_ns = loops[owner][[0, -1]]
        kept = (own["start_ns"] >= first_ns) & (own["end_ns"] <= last_ns)
        if (is_new := kept & (own["version"] > 0)).any():
            spans = Intervals(own["start_ns"], own["end_ns"])[kept].merged()
            frames, versions = own["frame"][is_new], own["version"][is_new]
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
    is_jax = context.framework == "xla"  # which compiles again for a first step's results
    is_early = (count == 1 or (is_jax and count <= _JAX_WARM_UP)) and not lost_ns(
        context, recompiles
    ).any()
    if is_early or total_ns < MIN_SHARE * worst.loop_ns:
        return
    frame = int(np.bincount(worst.frames).argmax())
    versions = int(worst.versions[worst.frames == frame].max()) + 1
    times = "once" if count == 1 else counted(count, "time")
    ranks = context.ranks_of(totals)
    evidence = [
        f"Compiled function {frame} has {versions} versions, each made when no other fitted."
    ]
    latest, change = _latest(context, owner, frame), _WITHOUT_REASON
    if latest:
        evidence = [f"It has made {versions} versions at {latest['where']}."]
    if latest and (reason := latest["reason"]):
        evidence.append(f"The reason for the last one: {reason}.")
        change = next(text for guard, text in _CHANGES.items() if re.search(guard, reason))
    is_alone = bool(ranks) and not set(ranks) >= set(context.ranks())
    if is_alone and context.breakdown.matches.depends.any():
        verb = agreeing(ranks, "compiles", "compile")
        evidence.append(f"Only {named_ranks(ranks)} {verb} again, and the others wait meanwhile.")
    per_step_ns = total_ns / _later_steps(context)
    # What the warm-up lost cannot be saved on each of the later steps.
    is_per_step = context.steps and per_step_ns < context.judged_ns / context.steps
    yield Advice(
        "recompilation",
        f"{'JAX' if is_jax else 'torch.compile'} compiles again {times}"
        f"{f' on {named_ranks(ranks)}' if is_alone else ''}, "
        f"which takes {duration(total_ns)} of {duration(worst.loop_ns)}.",
        _IN_JAX if is_jax else change,
        evidence,
        total_ns / 1e6,
        total_ns / worst.loop_ns,
        per_step_ns / 1e6 if is_per_step else None,
        ranks,
        {"recompiles": count, "frame": frame, "versions": versions},
        where=latest["where"] if latest else None,
    )


def _latest(context: AdviceContext, owner: int, frame: int) -> CompileRow | None:
    """The process's last recompile of that function, if the agent recorded it."""
    rank = set(context.ranks_of([owner]))
    rows = [
        row
        for row in compile_rows(context.run, context.breakdown.attempt)
        if row["is_recompile"]
        and rank <= set(row["ranks"])
        and (row["compile_id"] or "").split("/")[-2:-1] == [str(frame)]
    ]
    return rows[-1] if rows else None


def _later_steps(context: AdviceContext) -> int:
    return max(len(context.matrix.tracks[0].steps) - 1, 1) if context.matrix else 1
