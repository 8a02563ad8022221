"""A job that waits for its batches."""

from collections.abc import Iterable, Iterator

import numpy as np

from ranktape.analysis.advice.advice import Advice
from ranktape.analysis.advice.context import AdviceContext
from ranktape.analysis.findings import Finding
from ranktape.arrays.grouping import FloatArray
from ranktape.model.breakdown.dataloader_wait import DataloaderWait
from ranktape.model.breakdown.tracks import WORK, TimeCategory
from ranktape.util.wording import counted, duration

_DATA = WORK.index("data")
_SLOW_START = 3  # times the other batches' mean

_MIN_ON_A_QUEUE = 0.1  # of the time
_MOSTLY = 0.5  # of the waiting

# By what the job uses: its own names for these settings.
_WORKERS = {
    "transformers": "TrainingArguments' dataloader_num_workers",
    "megatron": "--num-workers",
    "pytorch": "the DataLoader's num_workers",
}
_FIRST_WORKERS = {
    "transformers": "Set TrainingArguments' dataloader_num_workers",
    "megatron": "Give Megatron --num-workers",
    "pytorch": "Give the DataLoader num_workers",
}
_PERSISTENT = {
    "transformers": "TrainingArguments' dataloader_persistent_workers=True",
    "pytorch": "the DataLoader's persistent_workers=True",
}
_ELSEWHERE = {
    "tensorflow": "Give the dataset's map num_parallel_calls=tf.data.AUTOTUNE, end it with "
    "prefetch, and cache what is costly to decode.",
    "other": "Prepare the next batches in other threads or processes while this one is in use.",
}


def lost_ns(context: AdviceContext) -> FloatArray:
    """A wait costs nothing while the GPU still has work."""
    if context.matrix is None:
        found = (
            context.breakdown.dataloader_wait.get(process_id) for process_id in context.process_ids
        )
        return np.array([[wait.bare_ns if wait else 0] for wait in found], float)
    categories = [
        TimeCategory.IDLE_HOST_BOUND + _DATA if gpu else TimeCategory.BUSY + _DATA
        for gpu in context.gpus
    ]
    return context.matrix.times[np.arange(len(categories)), :, categories].astype(float)


def advise(context: AdviceContext, stragglers: Iterable[Finding]) -> list[Advice]:
    replayed_ns = sum(1e9 * own.details["seconds"] for own in stragglers if own.cause == "data")
    return list(_marked_waits(context, replayed_ns)) or list(_waits_on_a_queue(context))


def _waits_on_a_queue(context: AdviceContext) -> Iterator[Advice]:
    lost = context.of_gpus("semaphore_ns")
    saving_ns = context.saving_ns(lost)
    if context.is_worth(saving_ns, _MIN_ON_A_QUEUE):
        tracks = context.losing(lost)
        summary = (
            f"The GPU is idle for {context.part_lost(lost)}{context.where(tracks)}, while "
            "the host waits on a queue or a lock."
        )
        evidence = ["A wait for a data loader's workers looks so, and no range says what it is."]
        change = "If that is the loader, give it more workers, or cheaper samples."
        yield context.advice("data_loader", summary, change, evidence, saving_ns, tracks)


def _marked_waits(context: AdviceContext, replayed_ns: float) -> Iterator[Advice]:
    lost = lost_ns(context)
    worst = int(lost.sum(axis=1).argmax())
    # A straggler also lengthens its peers' own time, which only the replay takes back.
    saving_ns = max(context.saving_ns(lost), min(replayed_ns, float(lost[worst].sum())))
    loop = context.breakdown.dataloader_wait.get(context.process_ids[worst])
    if not context.is_worth(saving_ns):
        return
    tracks, is_gpu = context.losing(lost), context.gpus[worst] is not None
    loop_ns = max(loop.loop_ns if loop else 0, context.judged_ns)
    waited = f"{_tenths(loop.waited_ns)} of {_tenths(loop_ns)}" if loop else context.part_lost(lost)
    ending = ", and starves the GPU." if is_gpu else "."
    summary = f"The job waits for its data loader{context.where(tracks)} for {waited}{ending}"
    evidence = [_waits(loop)] if loop else []
    if is_gpu:
        evidence.append(f"Meanwhile the GPU is idle for {context.part_lost(lost)}.")
    cause, change = _cause_and_change(context, worst)
    advice = context.advice("data_loader", summary, change, evidence + cause, saving_ns, tracks)
    advice.where = context.line_in(worst, "kind = 'data'")
    if loop:
        # The timed steps decide, but waits at the start and between epochs are the loader's too.
        whole_ns = max(loop.bare_ns * saving_ns / lost[worst].sum(), saving_ns)
        advice.saving_ms = min(whole_ns, loop_ns) / 1e6
        if not context.steps:
            advice.saving_share = min(whole_ns / loop_ns, 1)
        advice.details = {
            "waited_ms": loop.waited_ns / 1e6,
            "loop_ms": loop_ns / 1e6,
            "first_ms": loop.first_ns / 1e6,
            "batches": loop.batches,
        }
    yield advice


def _cause_and_change(context: AdviceContext, track: int) -> tuple[list[str], str]:
    if context.framework != "pytorch":
        return [], context.fitting(_ELSEWHERE)
    process_id, (start_ns, end_ns) = context.process_ids[track], context.host_bounds_ns(track)
    [(has_no_workers,)] = context.ask("loader_kind", process_id=process_id)
    if has_no_workers:
        return (
            ["The loader has no workers: the main process makes each batch itself."],
            f"{context.by_use(_FIRST_WORKERS)} (start with 4), so that batches are prepared while "
            "the model runs.",
        )
    [(starts, share)] = context.ask(
        "new_workers", process_id=process_id, start_ns=start_ns, end_ns=end_ns
    )
    if starts and share > _MOSTLY:
        return (
            [f"Its workers start anew {counted(starts, 'time')}, with {share:.0%} of the waiting."],
            f"Set {context.by_use(_PERSISTENT)}, so that the workers outlast an epoch.",
        )
    return [], f"Raise {context.by_use(_WORKERS)}, up to the cores that each rank has."


def _tenths(ns: float) -> str:
    return f"{ns / 1e9:,.1f} s" if ns >= 1e9 else duration(ns)


def _waits(loop: DataloaderWait) -> str:
    later_ns = (loop.waited_ns - loop.first_ns) / max(loop.batches - 1, 1)
    if loop.batches > 1 and loop.first_ns > _SLOW_START * later_ns:
        return (
            f"The first wait takes {duration(loop.first_ns)}, and the other "
            f"{loop.batches - 1:,} take {duration(later_ns)} on average."
        )
    if loop.batches == 1:
        return "Only one batch was recorded, so this may not be typical."
    return (
        f"That is {loop.batches:,} waits, of {duration(loop.waited_ns / loop.batches)} on average."
    )
