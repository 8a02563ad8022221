"""Random draws. Each purpose has a stream of its own, so a fault changes none of the others."""

import zlib
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from .spec import Spec

Floats = NDArray[np.float64]

US, MS = 1e3, 1e6  # times are in nanoseconds

_ROWS_PER_BATCH = 128
_LONGEST_TAIL = 8  # in multiples of the delay


def random_for(spec: Spec, purpose: str) -> np.random.Generator:
    return np.random.default_rng([spec.seed, zlib.crc32(purpose.encode())])


def slowness(spec: Spec, device: str) -> Floats:
    """Each rank's lasting factor. It is clipped, since an outlier would be a true straggler."""
    deviations = random_for(spec, f"{device} speed").standard_normal(spec.ranks)
    return 1 + spec.noise.speed_spread * deviations.clip(-2, 2)


class Jitter:
    """Endless rows of factors, with a column for each of `ranks`."""

    def __init__(self, spec: Spec, ranks: NDArray[np.intp], purpose: str) -> None:
        noise, shape = spec.noise, (_ROWS_PER_BATCH, len(ranks))
        cpu, gpu = slowness(spec, "cpu")[ranks], slowness(spec, "gpu")[ranks]

        def rows(name: str, draw: Callable[[np.random.Generator], Floats]) -> Iterator[Floats]:
            random = random_for(spec, f"{purpose} {name} {ranks[0]}")
            while True:
                yield from draw(random)

        def host(random: np.random.Generator) -> Floats:
            factors = random.lognormal(0, noise.host_jitter, shape)
            in_tail = random.random(shape) < noise.host_tail_share
            factors[in_tail] += random.pareto(1.5, in_tail.sum()).clip(max=_LONGEST_TAIL)
            return factors * cpu

        self.host = rows("host", host)
        self.kernel = rows("kernel", lambda it: gpu * it.lognormal(0, noise.kernel_jitter, shape))
        self.transfer = rows("transfer", lambda it: it.lognormal(0, noise.transfer_jitter, shape))
        self.uniform = rows("uniform", lambda it: it.random(shape))
