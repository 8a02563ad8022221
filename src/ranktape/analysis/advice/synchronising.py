"""A host that stops to wait for its GPU, and then cannot keep it busy."""

from collections.abc import Iterator

from ranktape.analysis.advice.advice import Advice
from ranktape.analysis.advice.context import AdviceContext, listed
from ranktape.analysis.advice.host import in_long_gaps

_FEWEST = 3  # fewer may be the bounds of a measurement

_COPYING = {"aten::to", "aten::_to_copy", "aten::copy_"}

_COPY_LATER = (
    "A copy between the host and the GPU waits for all earlier work. Make constants on the GPU "
    "once, copy from pinned memory with non_blocking=True, and read results back less often."
)
_CHANGES = {
    "pytorch": "Keep values on the GPU, and read them only now and then. Look for .item(), .cpu(), "
    "printing or testing a tensor, indexing by a mask, and torch.cuda.synchronize().",
    "other": "Launch the next work before waiting for the last, and read results back less often, "
    "with asynchronous copies into pinned memory. Order streams with events, not on the host.",
}


def advise(scene: AdviceContext) -> Iterator[Advice]:
    lost, syncs = scene.of_gpus("sync_ns"), scene.of_gpus("syncs")
    saving_ns, worst = scene.saving_ns(lost), int(lost.sum(axis=1).argmax())
    if not scene.is_worth(saving_ns) or syncs[worst].sum() < _FEWEST:
        return
    tracks, count = scene.losing(lost), syncs[worst].sum()
    blocked_ns = scene.of_gpus("blocked_ns")[worst].sum()
    summary = (
        f"The host stops to wait for the GPU {scene.rate(count)}{scene.where(tracks)}, and the GPU "
        f"is then idle for {scene.part(lost[worst].sum())}."
    )
    calls, operators = _culprits(scene, worst)
    where = f", mostly in {listed(calls)}" if calls else ""
    evidence = [f"It waits for {scene.part(blocked_ns)}{where}."]
    if operators:
        evidence.append(f"The longest waits are within {listed(operators)}.")
    if ranges := in_long_gaps(scene, worst):
        evidence.append(f"In the longest gaps, the host is mostly within {listed(ranges)}.")
    yield scene.advice(
        "synchronisation",
        summary,
        _COPY_LATER if _COPYING.intersection(operators[:1]) else scene.fitting(_CHANGES),
        evidence,
        saving_ns,
        tracks,
        waits=int(count),
        waited_ms=blocked_ns / 1e6,
        calls=calls,
        operators=operators,
    )


def _culprits(scene: AdviceContext, track: int) -> tuple[list[str], list[str]]:
    owner, (start_ns, end_ns) = scene.process_ids[track], scene.bounds_ns(track)
    query = scene.query("waits", process_id=owner, start_ns=start_ns, end_ns=end_ns)
    calls = [name for name, _ in scene.ask("waits_by_call", waits=query)]
    if not scene.sample or not scene.sample.windows:
        return calls, []
    if owner not in scene.sample.windows:
        owner = next(iter(scene.sample.windows))
    start_ns, end_ns = map(int, scene.sample.windows[owner])
    query = scene.query("waits", process_id=int(owner), start_ns=start_ns, end_ns=end_ns)
    return calls, [name for name, _ in scene.ask("waits_by_operator", waits=query)]
