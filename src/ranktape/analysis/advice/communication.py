"""Transfers with no compute beside them. A wait for a slower rank is the verdict's business."""

from collections.abc import Iterator

import numpy as np

from ranktape.analysis.advice.advice import Advice
from ranktape.analysis.advice.context import AdviceContext
from ranktape.analysis.advice.slack import weigh
from ranktape.arrays.grouping import FloatArray
from ranktape.model.breakdown.tracks import TimeCategory
from ranktape.model.collectives.calls import NAMES
from ranktape.util.wording import duration

_REDUCING = (
    "If these are gradients, let DistributedDataParallel reduce them during backward, tune its "
    "bucket_cap_mb, use no_sync() while accumulating, or send half as much with "
    "bf16_compress_hook. Give other calls async_op=True, and wait late."
)
_SHARDING = (
    "Fetch the next layer's shards while this one computes: with FSDP, wrap each block by itself "
    "and turn on forward and backward prefetching. Or shard only within a node."
)
_EXCHANGING = (
    "Start each exchange early with async_op=True or isend, and wait only where its result is "
    "used. Split the batch, so that one part computes while another is sent."
)
_ELSEWHERE = (
    "Start each transfer as soon as its data is ready, without blocking or on a stream of its own, "
    "and wait only where its result is used."
)
_CHANGES = {"all_reduce": _REDUCING, "all_gather": _SHARDING, "reduce_scatter": _SHARDING}


def advise(scene: AdviceContext) -> Iterator[Advice]:
    transfer, unmatched = _bare_ns(scene)
    if not (transfer.any() or unmatched.any()):
        return
    # Without the others' calls, the least that any rank spends in a step has the least waiting.
    unmatched = np.full_like(unmatched, unmatched.min())
    bare_ns, name = scene.total(transfer + unmatched), _largest(scene)
    if name == "barrier" or not (gained := weigh(scene, transfer + unmatched)):
        return
    summary = f"Communication is not overlapped with compute for {scene.part(bare_ns)}."
    evidence = [f"The collective that takes the most time is {name}."] if name else []
    [(is_partial,)] = scene.run.sql("select exists (from ranks where state = 'missing')")
    if is_partial or scene.total(unmatched) > bare_ns / 2:
        evidence.append("Not all ranks' calls are known, so some of it may be waiting for them.")
    else:
        evidence.append("That leaves out the waits for the last rank to come.")
    free_ns = scene.total(scene.of_gpus("compute_ns") - scene.of_gpus("overlap_ns"))
    if scene.has_gpu and free_ns < bare_ns:
        evidence.append(
            f"Only {duration(free_ns / (scene.steps or 1))} of compute is left to hide it behind. "
            "The rest needs less traffic or a faster link."
        )
    change = _CHANGES.get(name or "", _EXCHANGING) if scene.framework == "pytorch" else _ELSEWHERE
    yield scene.advice(
        "exposed_communication",
        summary,
        change,
        [*evidence, *gained.caveats],
        gained.saving_ns and min(gained.saving_ns, bare_ns),
        exposed_ms=bare_ns / 1e6,
        collective=name,
    )


def _bare_ns(scene: AdviceContext) -> tuple[FloatArray, FloatArray]:
    """In transfers, and in NCCL's kernels that could not be matched."""
    if scene.matrix is None:
        return np.zeros_like(scene.length_ns), scene.length_ns - scene.own_ns
    times, is_gpu = scene.matrix.times, np.array([[gpu is not None] for gpu in scene.gpus])
    return times[:, :, TimeCategory.TRANSFER].astype(float), times[
        :, :, TimeCategory.IN_CALL
    ] * is_gpu * 1.0


def _largest(scene: AdviceContext) -> str | None:
    matches = scene.breakdown.matches
    rows = scene.matrix.calls_of(0, matches) if scene.matrix else np.arange(len(matches.calls))
    if not len(rows):
        return None
    calls = matches.calls
    totals = np.bincount(calls.name[rows], calls.end_ns[rows] - matches.latest_ns[rows])
    return NAMES[int(totals.argmax())]
