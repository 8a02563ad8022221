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


def advise(context: AdviceContext) -> Iterator[Advice]:
    transfer, unmatched = _bare_ns(context)
    if not (transfer.any() or unmatched.any()):
        return
    # Without the others' calls, the least that any rank spends in a step has the least waiting.
    unmatched = np.full_like(unmatched, unmatched.min())
    bare_ns, name = context.total(transfer + unmatched), _largest(context)
    if name == "barrier" or not (gained := weigh(context, transfer + unmatched)):
        return
    summary = f"Communication is not overlapped with compute for {context.part(bare_ns)}."
    evidence = [f"The collective that takes the most time is {name}."] if name else []
    [(is_partial,)] = context.run.sql("select exists (from ranks where state = 'missing')")
    if is_partial or context.total(unmatched) > bare_ns / 2:
        evidence.append("Not all ranks' calls are known, so some of it may be waiting for them.")
    else:
        evidence.append("That leaves out the waits for the last rank to come.")
    free_ns = context.total(context.of_gpus("compute_ns") - context.of_gpus("overlap_ns"))
    if context.has_gpu and free_ns < bare_ns:
        evidence.append(
            f"Only {duration(free_ns / (context.steps or 1))} of compute is left to hide it "
            "behind. The rest needs less traffic or a faster link."
        )
    change = _CHANGES.get(name or "", _EXCHANGING) if context.framework == "pytorch" else _ELSEWHERE
    yield context.advice(
        "exposed_communication",
        summary,
        change,
        [*evidence, *gained.caveats],
        gained.saving_ns and min(gained.saving_ns, bare_ns),
        exposed_ms=bare_ns / 1e6,
        collective=name,
    )


def _bare_ns(context: AdviceContext) -> tuple[FloatArray, FloatArray]:
    """The time with no compute: in transfers, and in NCCL's kernels that are not matched."""
    if context.matrix is None:
        return np.zeros_like(context.length_ns), context.length_ns - context.own_ns
    times, is_gpu = context.matrix.times, np.array([[gpu is not None] for gpu in context.gpus])
    return times[:, :, TimeCategory.TRANSFER].astype(float), times[
        :, :, TimeCategory.IN_CALL
    ] * is_gpu * 1.0


def _largest(context: AdviceContext) -> str | None:
    matches = context.breakdown.matches
    rows = context.matrix.calls_of(0, matches) if context.matrix else np.arange(len(matches.calls))
    if not len(rows):
        return None
    calls = matches.calls
    totals = np.bincount(calls.name[rows], calls.end_ns[rows] - matches.latest_ns[rows])
    return NAMES[int(totals.argmax())]
