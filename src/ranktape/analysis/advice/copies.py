"""Large copies from or to pageable memory, which cannot run beside kernels."""

from collections.abc import Iterator

from ranktape.analysis.advice.advice import Advice
from ranktape.analysis.advice.context import AdviceContext

_CHANGES = {
    "pytorch": "Copy from pinned memory, with the DataLoader's pin_memory=True and .to(device, "
    "non_blocking=True). To hide the copies altogether, make them on another stream.",
    "other": "Allocate the host's buffers as pinned memory (cudaHostAlloc), and copy them "
    "asynchronously on a stream of their own.",
}
_TO_THE_HOST = (
    "Copy into a tensor made with pin_memory=True, using copy_(source, non_blocking=True), or copy "
    "less often."
)


def advise(context: AdviceContext) -> Iterator[Advice]:
    lost = context.of_gpus("pageable_ns")
    saving_ns, worst = context.saving_ns(lost), int(lost.sum(axis=1).argmax())
    if not context.is_worth(saving_ns):
        return
    start_ns, end_ns = context.bounds_ns(worst)
    [(count, size, copy_ns, is_to_host)] = context.ask(
        "pageable_copies", process_id=context.process_ids[worst], start_ns=start_ns, end_ns=end_ns
    )
    if not count:
        return
    tracks = context.losing(lost)
    summary = (
        f"Copies {'to' if is_to_host else 'from'} pageable memory hold up the GPU"
        f"{context.where(tracks)} for {context.part(lost[worst].sum())}."
    )
    evidence = [
        f"{size / count / 1e6:,.1f} MB are copied {context.rate(count)}, at "
        f"{size / max(copy_ns, 1):,.1f} GB/s."
    ]
    is_read_back = is_to_host and context.framework == "pytorch"
    change = _TO_THE_HOST if is_read_back else context.fitting(_CHANGES)
    yield context.advice(
        "pageable_copies", summary, change, evidence, saving_ns, tracks, copies=count, bytes=size
    )
