"""What NVML would say of each GPU's clock."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .job import Job
from .noise import MS, Floats, random_for, slowness
from .observation import Integers
from .schedule import hits

_PERIOD_NS = 100 * MS
_CLOCK_MHZ, _CLOCK_STEP_MHZ = 1920, 15
_POWER_CAP_CHANCE = 0.03  # a healthy GPU touches its cap now and then


class Samples(NamedTuple):
    name: str
    unit: str
    rank: Integers
    time_ns: Integers
    value: Floats


def gpu_metrics(job: Job) -> Iterator[Samples]:
    if not job.spec.gpu_metrics:
        return
    spec, random = job.spec, random_for(job.spec, "metrics")
    times = np.arange(_PERIOD_NS / 4, job.step_ends.max(), _PERIOD_NS)
    steps = np.array([np.searchsorted(ends[:-1], times) for ends in job.step_ends.T]).ravel()
    ranks = np.arange(spec.ranks).repeat(len(times))
    time_ns = job.clocks.read(ranks, np.tile(times, spec.ranks))

    reason = spec.fault.throttle if spec.fault and spec.fault.cause == "kernels" else None
    slowdown = hits(spec)[steps, ranks] * job.label.delay_ms / spec.step_ms * bool(reason)
    is_capped = random.random(len(ranks)) < _POWER_CAP_CHANCE
    clock = _CLOCK_MHZ / (slowness(spec, "gpu")[ranks] + slowdown + 0.02 * is_capped)
    yield Samples("SM Clock", "MHz", ranks, time_ns, clock // _CLOCK_STEP_MHZ * _CLOCK_STEP_MHZ)
    for name, is_throttled in (
        ("Throttled by Power", is_capped | ((slowdown > 0) & (reason == "power"))),
        ("Throttled by Heat", (slowdown > 0) & (reason == "heat")),
    ):
        yield Samples(name, "%", ranks, time_ns, 100.0 * is_throttled)
