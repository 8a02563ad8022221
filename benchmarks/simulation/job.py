"""Sizes the fault, runs the job, and says what is true of it."""

from dataclasses import dataclass, replace

import numpy as np

from .loop import train
from .noise import MS, Floats
from .observation import Clocks, Rows, observe_gpu, observe_host
from .schedule import hits
from .spec import Spec
from .trace import GpuWork, HostRange, Sends, Trace

# In steps. A host that runs ahead hides much of a stall, and a rare hit must be a long one.
_TRIED_SIZES = np.geomspace(0.03, 60, 9)
_FINER_SIZES = 10


@dataclass(frozen=True)
class Truth:
    ranks: tuple[int, ...]  # empty for a healthy job
    cause: str | None
    cost_ms: float  # the mean step after the first, less that of the same job without the fault
    step_ms: float  # the healthy mean, without the steps that follow an evaluation or checkpoint
    delay_ms: float  # what each hit added, some of which may have been hidden
    clock_offsets_ns: tuple[int, ...]  # by rank: how far its clock is ahead at `EPOCH_NS`
    clock_drifts_ppm: tuple[float, ...]  # and how fast it gains


@dataclass(frozen=True)
class Job:
    spec: Spec
    label: Truth
    clocks: Clocks
    host: Rows[HostRange]
    gpu: Rows[GpuWork]
    lost: list[int]  # how many of each rank's GPU records
    step_ends: Floats  # by step and rank, in true time since `EPOCH_NS`
    sends: list[Sends]


def simulate(spec: Spec) -> Job:
    struck, trace, fault = hits(spec), Trace(), spec.fault
    culprits = np.flatnonzero(struck[1:].any(axis=0))
    # Replicas wait for nobody, so only a culprit's own steps are longer.
    payers = culprits if spec.layout == "replicas" and fault else np.arange(spec.ranks)
    is_ordinary = [not spec.has_interlude_after(step) for step in range(spec.steps - 1)]

    def durations(ends: Floats) -> Floats:
        """By step and world."""
        return np.diff(ends[:, :, payers], axis=0).mean(axis=2)

    def tried(sizes_ns: Floats) -> Floats:
        return durations(train(spec, struck, sizes_ns))

    size_ns, healthy = 0.0, None
    if fault and fault.delay_ms is not None:
        size_ns, healthy = fault.delay_ms * MS, tried(np.zeros(1))[:, 0]
    elif fault:
        sizes_ns = np.append(0, _TRIED_SIZES * spec.step_ms * MS)
        steps = tried(sizes_ns)
        healthy = steps[:, 0]
        wanted_ns = healthy.mean() + fault.cost * healthy[is_ordinary].mean()
        above = np.searchsorted(steps.mean(axis=0), wanted_ns).clip(1, len(sizes_ns) - 1)
        sizes_ns = np.linspace(sizes_ns[above - 1], sizes_ns[above], _FINER_SIZES)
        size_ns = _size_for(wanted_ns, sizes_ns, tried(sizes_ns).mean(axis=0))

    if spec.link:
        healthy = durations(train(replace(spec, link=None), struck, np.zeros(1)))[:, 0]

    ends = train(spec, struck, np.array([size_ns]), trace)
    actual = durations(ends)[:, 0]
    healthy = actual if healthy is None else healthy
    clocks = Clocks.of(spec)
    label = Truth(
        ranks=spec.link.ranks if spec.link else tuple(culprits.tolist()),
        cause=fault and ("kernels" if spec.is_replayed(fault.cause) else fault.cause),
        cost_ms=float(actual.mean() - healthy.mean()) / MS,
        step_ms=float(healthy[is_ordinary].mean()) / MS,
        delay_ms=size_ns / MS,
        clock_offsets_ns=tuple(clocks.offsets_ns.tolist()),
        clock_drifts_ppm=tuple(clocks.drifts_ppm.tolist()),
    )
    gpu, lost = observe_gpu(spec, trace, clocks, ends[:, 0])
    return Job(spec, label, clocks, observe_host(trace, clocks), gpu, lost, ends[:, 0], trace.sends)


def _size_for(wanted_ns: float, sizes_ns: Floats, means_ns: Floats) -> float:
    """The mean step is convex in the size, so a line from above never falls short of the cost."""
    at = min(int(np.searchsorted(means_ns, wanted_ns)), len(sizes_ns) - 1)
    if at == len(sizes_ns) - 1:
        at -= 1
    slope = (means_ns[at + 1] - means_ns[at]) / (sizes_ns[at + 1] - sizes_ns[at])
    return float(sizes_ns[at] + (wanted_ns - means_ns[at]) / slope)
