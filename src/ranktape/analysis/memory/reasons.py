"""Says why memory ran out: on a GPU, on the host, or in /dev/shm."""

from dataclasses import dataclass
from typing import Any

from ranktape.analysis.memory import thresholds
from ranktape.analysis.memory.counters import Readings
from ranktape.analysis.memory.growth import Growth
from ranktape.util.wording import size

_LESS = (
    "Use a smaller micro-batch, activation checkpointing or sharding. `--memory true` says who "
    "holds the memory."
)
SHARED_ADVICE = (
    "Give /dev/shm more room: `--shm-size` in Docker, or an emptyDir of medium Memory in a pod. "
    "Fewer workers, or a lower prefetch_factor, need less."
)


@dataclass(frozen=True)
class Reason:
    name: str  # the finding's `details.reason`
    sentence: str
    advice: str
    figures: dict[str, Any]


def leak_reason(growth: Growth | None, used_bytes: float) -> Reason | None:
    if not growth or growth.trend.grown_bytes < thresholds.LEAKED * used_bytes:
        return None
    trend, at = growth.trend, f", at {growth.where}" if growth.where else ""
    whose = "Its workers' memory" if growth.memory == "workers" else "That memory"
    sentence = f"{whose} had grown by {size(trend.bytes_per_step)} a step{at}."
    advice = "Stop that growth: more memory would only put the end off."
    return Reason("leak", sentence, advice, {"bytes_per_step": trend.bytes_per_step})


def gpu_reason(readings: Readings, growth: Growth | None) -> Reason:
    """By the figures of the moment at which PyTorch's allocator gave up."""
    requested, allocated, reserved, limit = (
        readings.get(f"PyTorch {name}", 0)
        for name in ("Requested", "Allocated", "Reserved", "Limit")
    )
    idle = reserved - allocated
    # Under a fraction the limit is the process's and the free memory the GPU's, so this is 0.
    outside = max(limit - readings.get("Memory Free", limit) - reserved, 0)
    is_crowded = outside > max(thresholds.OUTSIDE_BYTES, thresholds.OUTSIDE_SHARE * limit)
    asked = f"It asked for {size(requested)} with {size(allocated)} of {size(limit)} in tensors."
    if requested > limit - outside * (not is_crowded):
        name, why = "one_tensor", "That tensor alone is too large."
        advice = "Check that tensor's shape, or compute it in pieces."
    elif leak := leak_reason(growth, limit):
        name, why, advice = leak.name, leak.sentence, leak.advice
    elif is_crowded and outside >= max(requested, idle):
        name = "outside_pytorch"
        why = f"Other processes, or libraries besides PyTorch's allocator, held {size(outside)}."
        advice = "See in `nvidia-smi` what else uses that GPU, such as ranks that never set theirs."
    elif idle >= max(requested, thresholds.OUTSIDE_SHARE * limit):
        name = "fragmentation"
        why = f"PyTorch had {size(idle)} more reserved, in pieces that were too small."
        advice = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or pad to fewer shapes."
    else:
        name, why, advice = "live_tensors", "Live tensors fill it.", _LESS
    figures = {
        "requested_bytes": requested,
        "allocated_bytes": allocated,
        "reserved_bytes": reserved,
        "outside_bytes": outside,
        "limit_bytes": limit,
    }
    return Reason(name, f"{asked} {why}", advice, figures)


def library_reason(readings: Readings) -> Reason:
    """CUDA or a library of it failed, where PyTorch's allocator did not."""
    reserved = readings.get("PyTorch Reserved")
    sentence = "It was not PyTorch's allocator that asked"
    sentence += f"; that had reserved {size(reserved)}." if reserved else "."
    advice = (
        "See in `nvidia-smi` what else uses that GPU. cuBLAS and NCCL need room beside PyTorch."
    )
    return Reason("library", sentence, advice, {"reserved_bytes": reserved})


def host_reason(readings: Readings, growth: Growth | None) -> Reason:
    # The resident memory has mapped files too, which another cgroup may be charged for.
    own = readings.get("Anonymous Memory", 0) + readings.get("Shared Memory", 0)
    held = own or readings.get("Memory", 0)
    workers = readings.get("Worker Memory", 0)
    sentence = (
        f"At the last reading it held {size(held)}{'' if own else ', with mapped files'}"
        if held
        else ""
    )
    sentence += f", and its workers {size(workers)}." if held and workers else "." * bool(held)
    figures = {"resident_bytes": held or None, "worker_bytes": workers or None}
    if leak := leak_reason(growth, held + workers):
        return Reason("leak", f"{sentence} {leak.sentence}", leak.advice, figures | leak.figures)
    advice = "Give the job more memory, or see with `--memory true` who holds it."
    if workers > held:
        advice = "See whether the dataset keeps what it reads. If not, use fewer workers."
    return Reason("unknown", sentence, advice, figures)


def shared_reason(readings: Readings, growth: Growth | None) -> Reason:
    whole = readings.get("/dev/shm Size")
    sentence, figures = f"/dev/shm has {size(whole)}." if whole else "", {"limit_bytes": whole}
    if whole and (leak := leak_reason(growth, whole)):
        return Reason("leak", f"{sentence} {leak.sentence}", leak.advice, figures | leak.figures)
    return Reason("too_small", sentence, SHARED_ADVICE, figures)
