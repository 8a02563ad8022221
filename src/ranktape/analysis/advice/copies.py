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


def advise(scene: AdviceContext) -> Iterator[Advice]:
    lost = scene.of_gpus("pageable_ns")
    saving_ns, worst = scene.saving_ns(lost), int(lost.sum(axis=1).argmax())
    if not scene.is_worth(saving_ns):
        return
    start_ns, end_ns = scene.bounds_ns(worst)
    [(count, size, copy_ns, is_to_host)] = scene.ask(
        "pageable_copies", process_id=scene.process_ids[worst], start_ns=start_ns, end_ns=end_ns
    )
    if not count:
        return
    tracks = scene.losing(lost)
    summary = (
        f"Copies {'to' if is_to_host else 'from'} pageable memory hold up the GPU"
        f"{scene.where(tracks)} for {scene.part(lost[worst].sum())}."
    )
    evidence = [
        f"{size / count / 1e6:,.1f} MB are copied {scene.rate(count)}, at "
        f"{size / max(copy_ns, 1):,.1f} GB/s."
    ]
    is_read_back = is_to_host and scene.framework == "pytorch"
    change = _TO_THE_HOST if is_read_back else scene.fitting(_CHANGES)
    yield scene.advice(
        "pageable_copies", summary, change, evidence, saving_ns, tracks, copies=count, bytes=size
    )
