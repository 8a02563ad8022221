"""Memory that grows from step to step, and the words for it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ranktape.analysis.findings import Finding
from ranktape.analysis.memory import thresholds
from ranktape.analysis.memory.trend import Trend
from ranktape.util.wording import capitalised, duration, named_places, named_ranks, size

_SUBJECTS = {
    "host": "the host memory of {}",
    "workers": "the memory of the loader's workers of {}",
    "shared": "the shared memory of {}",
    "gpu": "the GPU memory of {}",
}
_KEPT_TENSORS = (
    "Look for what outlives its step, such as losses or outputs that are added to a list. "
    "`--memory true` names the line, if it is tensors that grow."
)
_ADVICE = {
    "host": _KEPT_TENSORS,
    "gpu": _KEPT_TENSORS,
    "workers": "A worker copies each Python object that it reads, such as the items of a list. "
    "Keep the dataset in NumPy or Arrow arrays, and bound any cache in it.",
    "shared": "A batch from a worker stays in /dev/shm while any part of it is kept. Keep clones.",
}
IN_PHASE = {
    "data": "while a batch is fetched",
    "forward": "in the forward pass",
    "backward": "in the backward pass",
    "optimizer": "in the optimizer's step",
    "other": "outside the model, the optimizer and the loader",
}


@dataclass(frozen=True)
class Limit:
    name: str  # such as "its cgroup's limit"
    bytes: float
    free_bytes: float


@dataclass
class Growth:
    """Of one rank's memory of one kind."""

    memory: str  # `host`, `workers`, `shared` or `gpu`
    rank: int | None
    process_id: int
    host: str | None
    trend: Trend
    phase: str | None = None
    limit: Limit | None = None
    where: str | None = None

    def shares_limit_with(self, other: "Growth") -> bool:
        if "gpu" in (self.memory, other.memory):
            return other is self
        return other.host == self.host and (self.memory != "shared" or other.memory == "shared")


def time_to_limit_ns(growth: Growth, growths: Iterable[Growth]) -> float | None:
    """From the last reading, at the pace of all that grow under the same limit."""
    pace = sum(other.trend.bytes_per_ns for other in growths if growth.shares_limit_with(other))
    return max(growth.limit.free_bytes, 0) / pace if growth.limit and pace else None


def growth_findings(growths: list[Growth], ran_out: bool = False) -> Iterator[Finding]:
    """One for each kind of memory, about the rank that grows fastest."""
    for memory in dict.fromkeys(growth.memory for growth in growths):
        own = [growth for growth in growths if growth.memory == memory]
        worst = max(own, key=lambda growth: growth.trend.bytes_per_step)
        yield _finding(worst, own, None if ran_out else time_to_limit_ns(worst, growths))


def _finding(worst: Growth, own: list[Growth], left_ns: float | None) -> Finding:
    trend, limit = worst.trend, worst.limit
    ranks = sorted({growth.rank for growth in own if growth.rank is not None})
    places = named_places([growth.host for growth in own]) if ranks else ""
    owner = named_ranks(ranks) + (places and f" ({places})") if ranks else "the process"
    summary = (
        f"{capitalised(_SUBJECTS[worst.memory].format(owner))} grows by {'up to ' * (len(own) > 1)}"
        f"{size(trend.bytes_per_step)} a step"
        f"{f', {IN_PHASE[worst.phase]}' if worst.phase else ''}"
        f"{f', at {worst.where}' if worst.where else ''}. It had reached {size(trend.last_bytes)} "
        f"by step {trend.last_step:,}."
    )
    left_steps = None
    if limit and left_ns is not None:
        left_steps = round(left_ns * trend.bytes_per_ns / trend.bytes_per_step)
        summary += (
            f" At that pace {limit.name}, {size(limit.bytes)}, is reached about "
            f"{duration(left_ns)} later, near step {trend.last_step + left_steps:,}."
        )
    details = {
        "memory": worst.memory,
        "process_id": worst.process_id,
        "bytes_per_step": trend.bytes_per_step,
        "bytes": trend.last_bytes,
        "grown_bytes": trend.grown_bytes,
        "since_step": trend.since_step,
        "last_step": trend.last_step,
        "phase": worst.phase,
        "limit_bytes": limit and limit.bytes,
        "steps_to_limit": left_steps,
        "seconds_to_limit": None if left_ns is None else left_ns / 1e9,
    }
    evidence = (
        f"It rose steadily from step {trend.since_step:,}, by {size(trend.grown_bytes)} in all."
    )
    advice = _ADVICE[worst.memory]
    if worst.where and advice == _KEPT_TENSORS:
        advice = "Find what keeps that line's tensors after their step, and let go of them."
    finding = Finding(
        "memory_growth", ranks, summary, advice, worst.phase or "other", None, [evidence], details
    )
    finding.where = worst.where
    if left_ns is not None and left_ns > thresholds.URGENT_NS:
        finding.lesser_gravity = 0
    return finding
