"""Which rank is delayed in which step, by the fault or by a hiccup."""

from typing import NamedTuple

import numpy as np

from .noise import MS, Floats, random_for
from .spec import MIN_HITS, Spec


class Hiccup(NamedTuple):
    step: int
    rank: int
    ns: float
    position: float  # within the step's operators, from 0 to 1
    on_gpu: bool


def hiccups(spec: Spec) -> list[Hiccup]:
    random = random_for(spec, "hiccups")
    return [
        Hiccup(
            int(random.integers(spec.steps)),
            int(random.integers(spec.ranks)),
            random.uniform(0.05, 0.5) * spec.step_ms * MS,
            random.random(),
            random.random() < 0.25,
        )
        for _ in range(spec.noise.hiccups)
    ]


def hits(spec: Spec) -> Floats:
    """By step and rank: about 1 where the fault strikes, and else 0."""
    struck = np.zeros((spec.steps, spec.ranks))
    fault, random = spec.fault, random_for(spec, "hits")
    if fault is None:
        return struck
    if fault.pattern == "constant":
        struck[:, fault.ranks] = 1
    elif fault.pattern == "intermittent":
        count = max(MIN_HITS, round(fault.hit_share * (spec.steps - 1)))
        for ranks in [fault.ranks] if fault.in_unison else [(it,) for it in fault.ranks]:
            struck[np.ix_(1 + random.permutation(spec.steps - 1)[:count], ranks)] = 1
    else:
        last = None
        for step in range(spec.steps):
            last = random.choice([it for it in fault.ranks if it != last] or fault.ranks)
            struck[step, last] = 1
    is_steady = fault.cause == "kernels" or fault.via != "host"
    return struck * random.lognormal(0, 0.02 if is_steady else 0.08, struck.shape)
