"""Transfers with no compute beside them. A wait for a slower rank is the verdict's business."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ranktape.analysis.advice.advice import Advice
from ranktape.analysis.advice.context import AdviceContext
from ranktape.analysis.advice.slack import weigh
from ranktape.arrays.grouping import FloatArray, IntArray, numbered
from ranktape.arrays.intervals import Intervals
from ranktape.model.breakdown.tracks import TimeCategory
from ranktape.model.collectives.calls import NAMES, Calls
from ranktape.model.collectives.groups import labels_of_channels
from ranktape.util.wording import duration

ON_THE_HOST = "kind = 'mpi' or starts_with(name, 'gloo:')"

_MIN_BYTES = 4096  # a smaller message costs only latency, which no overlap or faster link cures
_FIRST_BUCKET_BYTES = 1 << 20  # DistributedDataParallel splits nothing smaller

# Each table is by what the job uses, and the first that fits counts.
_NO_SYNC = {
    "transformers": "Accumulate with TrainingArguments' gradient_accumulation_steps, which uses "
    "no_sync() for all but the last micro-batch.",
    "lightning": "Accumulate with the Trainer's accumulate_grad_batches, which uses no_sync() for "
    "all but the last micro-batch.",
    "accelerate": "Put each micro-batch under accelerator.accumulate(model), which uses no_sync() "
    "for all but the last.",
    "ddp": "Run all but the last micro-batch's forward and backward under model.no_sync().",
}
_BUCKET_SETTINGS = {
    "transformers": "TrainingArguments' ddp_bucket_cap_mb",
    "lightning": "DDPStrategy's bucket_cap_mb",
    "accelerate": "DistributedDataParallelKwargs' bucket_cap_mb",
    "ddp": "DistributedDataParallel's bucket_cap_mb",
}
_COMPRESSING = (
    "The gradients are already reduced in buckets during backward. If they are float32, send half "
    "as much with DistributedDataParallel's bf16_compress_hook."
)
_LESS_OFTEN = (
    "The gradients are already in 16 bits, and reduced in buckets during backward. Reduce them "
    "less often, with a larger batch or with accumulation, or use a faster link."
)
_ACCUMULATING = (
    "The gradients fit in one bucket, so their all_reduce cannot overlap the backward pass. "
    "Give each rank a larger batch, so that they are reduced less often."
)
_PREFETCHING = (
    "Fetch the next layer's shards while this one computes: wrap each block by itself with FSDP, "
    "and turn on its forward and backward prefetching."
)
_OWN_OVERLAP = {
    ("deepspeed", "all_reduce"): 'Use ZeRO stage 2, with "overlap_comm": true.',
    ("deepspeed", "reduce_scatter"): 'Set "overlap_comm": true under zero_optimization.',
    ("deepspeed", "all_gather"): "With ZeRO stage 3, raise stage3_prefetch_bucket_size.",
    ("megatron", "all_reduce"): "Give Megatron --overlap-grad-reduce.",
    ("megatron", "reduce_scatter"): "Give Megatron --overlap-grad-reduce.",
    ("megatron", "all_gather"): "Give Megatron --overlap-param-gather.",
    ("fsdp", "all_gather"): _PREFETCHING,
    ("fsdp", "reduce_scatter"): "Wrap each block by itself with FSDP, so that its gradients are "
    "sent while the next block computes.",
}
_BY_GROUP = {
    "tp": "Tensor parallelism waits for every transfer. Make the tp group smaller, and keep it "
    "within one node.",
    "pp": "Give the pipeline more micro-batches, so that a stage computes one while it sends "
    "another.",
    "ep": "Keep the ep group within one node, or make it smaller.",
}
_ASYNCHRONOUS = (
    "Make fewer and larger calls, as buckets of gradients are. Or start each early with "
    "async_op=True, and wait only where its result is used."
)
_ONE_CALL = "See in the timeline what that call sends. A first one also connects the ranks."
_SERVING = "Split the model over fewer GPUs, if it fits, and keep them within one node."
_SENDING = "Start each exchange early with isend or irecv, and wait only where its result is used."
_ELSEWHERE = (
    "Start each transfer as soon as its data is ready, without blocking or on a stream of its own, "
    "and wait only where its result is used."
)


@dataclass(frozen=True)
class Exposed:
    """The first track's calls of the kind for which it stands still the longest."""

    name: str
    group: str | None
    calls: Calls
    spans: Intervals  # (calls,)
    large_share: float  # of the time for which it stands in any transfer


def advise(context: AdviceContext) -> Iterator[Advice]:
    [(is_partial,)] = context.run.sql("select exists (from ranks where state = 'missing')")
    transfer, unmatched = _bare_ns(context, is_partial)
    if not (transfer.any() or unmatched.any()):
        return
    is_known = not is_partial and context.total(unmatched) <= context.total(transfer)
    all_ns = context.total(transfer + unmatched)
    if context.has_gpu and not is_known:
        kernels = context.of_gpus("communication_ns") - context.of_gpus("overlap_ns")
        all_ns = max(all_ns, context.total(kernels + context.of_gpus("host_communication_ns")))
    # Without the others' calls, the least that any rank spends in a step has the least waiting.
    unmatched = np.full_like(unmatched, unmatched.min())
    exposed = _most_exposed(context)
    bare = (transfer + unmatched) * (exposed.large_share if exposed else 1)
    bare_ns = context.total(bare)
    repeats = _reductions_per_update(context, exposed) if exposed else 1
    if not (gained := weigh(context, bare * ((1 - 1 / repeats) or 1))):
        return
    stated_ns = bare_ns if is_known else all_ns
    beside = ", apart from waits for other ranks" if is_known else ""
    summary = f"Communication is not overlapped with compute for {context.part(stated_ns)}{beside}."
    evidence = []
    if exposed and exposed.name != "other":
        group = f", in group {exposed.group}" if exposed.group else ""
        evidence.append(f"The collective that takes the most time is {exposed.name}{group}.")
    if repeats > 1:
        evidence.append(f"The gradients are reduced {repeats} times for each update, not once.")
    if not is_known:
        evidence.append("Some of it may be waiting for other ranks.")
    longest_ns = float((exposed.spans.ends - exposed.spans.starts).max()) if exposed else 0
    if exposed and not context.matrix and len(exposed.calls) > 1 and longest_ns > stated_ns / 2:
        evidence.append(f"One call takes {duration(longest_ns)} of that.")
        yield context.advice("exposed_communication", summary, _ONE_CALL, evidence, None)
        return
    free_ns = context.total(context.of_gpus("compute_ns") - context.of_gpus("overlap_ns"))
    if context.has_gpu and 0 < free_ns < bare_ns and repeats == 1:
        evidence.append(
            f"Only {duration(free_ns / (context.steps or 1))} of compute is left to hide it "
            "behind. The rest needs less traffic or a faster link."
        )
    change = context.by_use(_NO_SYNC) if repeats > 1 else _change(context, exposed)
    most_ns = min(bare_ns, stated_ns / 2) if change == _COMPRESSING else bare_ns
    advice = context.advice(
        "exposed_communication",
        summary,
        change,
        [*evidence, *gained.caveats],
        gained.saving_ns and min(gained.saving_ns, most_ns),
        exposed_ms=bare_ns / 1e6,
        collective=exposed and exposed.name,
    )
    # On a GPU these are a kernel's times, when its host is already elsewhere.
    if exposed and not exposed.calls.on_gpu.any():
        advice.where = context.line_of(0, exposed.spans)
    yield advice


def _bare_ns(context: AdviceContext, is_partial: bool) -> tuple[FloatArray, FloatArray]:
    """The time with no compute: in transfers, and in calls that are not matched."""
    on_hosts = context.of_gpus("host_communication_ns")
    if context.matrix is None:
        return np.zeros_like(context.length_ns), context.length_ns - context.own_ns + on_hosts
    times, is_gpu = context.matrix.times, np.array([[gpu is not None] for gpu in context.gpus])
    # With all ranks there, a host's unmatched time is only the calls' own overhead.
    unmatched = times[:, :, TimeCategory.IN_CALL] * (is_gpu | is_partial)
    # MPI_Wait and its like are no collectives.
    in_collectives = times[:, :, TimeCategory.WAITING : TimeCategory.PAUSE].sum(axis=2)
    unmatched = unmatched + (on_hosts - in_collectives).clip(min=0)
    return times[:, :, TimeCategory.TRANSFER].astype(float), unmatched


def _most_exposed(context: AdviceContext) -> Exposed | None:
    matches = context.breakdown.matches
    rows = context.matrix.calls_of(0, matches) if context.matrix else np.arange(len(matches.calls))
    if not len(rows):
        return None
    calls, starts = matches.calls[rows], matches.latest_ns[rows]
    if context.matrix:
        track = context.matrix.tracks[0]
        starts = np.maximum(starts, track.blocked.starts[rows - track.calls.start])
    spans = Intervals(np.minimum(starts, calls.end_ns), calls.end_ns)
    lengths = spans.ends - spans.starts + 1.0
    # A capture may give 0 for a size that it does not know.
    is_small = calls.are(("barrier",)) | ((calls.bytes > 0) & (calls.bytes < _MIN_BYTES))
    kinds = numbered(calls.name, calls.channel, is_small)
    is_own = kinds == np.bincount(kinds, lengths * ~is_small).argmax()
    first = int(is_own.argmax())
    return Exposed(
        NAMES[calls.name[first]],
        labels_of_channels(context.run).get(int(calls.channel[first])),
        calls[is_own],
        spans[is_own],
        float(lengths[~is_small].sum() / lengths.sum()),
    )


def _change(context: AdviceContext, exposed: Exposed | None) -> str:
    if context.framework != "pytorch":
        return _ELSEWHERE
    if exposed is None:
        return _ASYNCHRONOUS
    if exposed.group in _BY_GROUP:
        return _BY_GROUP[exposed.group]
    if context.matrix and context.matrix.tracks[0].marked.source == "serving":
        return _SERVING
    for (used, name), change in _OWN_OVERLAP.items():
        if used in context.uses and name == exposed.name:
            return change
    if _are_ddps_gradients(context, exposed):
        is_one_bucket = len(exposed.calls) <= max(context.steps, 1)
        if is_one_bucket and exposed.calls.bytes.max() > _FIRST_BUCKET_BYTES:
            return (
                f"Lower {context.by_use(_BUCKET_SETTINGS)}, so that the first gradients are "
                "reduced while backward still runs."
            )
        if is_one_bucket:
            return _ACCUMULATING
        [(is_narrow,)] = context.ask("narrow_gradients", process_id=context.process_ids[0])
        return _LESS_OFTEN if is_narrow else _COMPRESSING
    return _SENDING if exposed.name in ("send", "recv", "send_recv") else _ASYNCHRONOUS


def _are_ddps_gradients(context: AdviceContext, exposed: Exposed) -> bool:
    """A job may make an all_reduce of its own too, but not within backward."""
    if exposed.name != "all_reduce" or "ddp" not in context.uses or exposed.group in _BY_GROUP:
        return False
    passes = context.spans(0, "kind = 'backward'").merged()
    if not len(passes) or exposed.calls.on_gpu.any():
        return True
    entries = Intervals(exposed.calls.start_ns, exposed.calls.start_ns + 1)
    return bool(passes.covered_within(entries).mean() > 0.5)


def _reductions_per_update(context: AdviceContext, exposed: Exposed) -> int:
    """How often the same buckets are reduced in a step that has as many backward passes."""
    matrix = context.matrix
    if not matrix or not context.steps or not _are_ddps_gradients(context, exposed):
        return 1
    passes = context.spans(0, "kind = 'backward'").merged()
    if not len(passes):
        passes = context.spans(0, "starts_with(name, 'DistributedDataParallel.forward')")
    updates = context.spans(0, "kind = 'optimizer' or starts_with(name, 'Optimizer.step')").merged()
    if not len(updates):
        return 1
    middle = matrix.places[0][len(matrix.numbers) // 2]
    step = matrix.tracks[0].steps[middle : middle + 1]
    sizes: IntArray = exposed.calls.bytes[
        (exposed.calls.start_ns >= step.starts[0]) & (exposed.calls.start_ns < step.ends[0])
    ]
    alike = int(np.gcd.reduce(np.unique(sizes, return_counts=True)[1]))
    return max(min(alike, int(len(passes) / len(updates) + 0.25)), 1)
