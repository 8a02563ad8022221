"""The population of jobs that the accuracy benchmark draws from."""

import math
from dataclasses import replace
from random import Random
from typing import Literal, get_args

from .spec import PHASES, Cause, Fault, Noise, SlowLink, Spec

_LAYOUTS = {"ddp": 28, "fsdp": 18, "tensor": 18, "pipeline": 18, "graph": 10, "replicas": 8}
_SMALL_SIZES = {2: 12, 3: 3, 4: 20, 6: 4, 8: 25, 12: 3, 16: 16, 24: 3, 32: 9, 64: 5}
_LARGE_SIZES = {128: 6, 256: 3, 512: 1}
_PATTERNS = {"constant": 55, "intermittent": 28, "rotating": 17}
_MIN_COST = 0.101


def draw(seed: int, healthy: bool) -> Spec:
    """A seed's faulty job is its healthy one with a fault."""
    random = Random(seed)
    spec = _job(random, seed)
    return spec if healthy else replace(spec, fault=_fault(random, spec))


def draw_networked(seed: int, fault: Literal["link", "late"] | None) -> Spec:
    """A job of up to 32 ranks on four hosts or more. A third have each kind of figures, or none."""
    random = Random(f"networked {seed}")
    spec = _job(random, seed)
    while spec.layout == "replicas" or spec.ranks > 32 or spec.hosts < 4:
        spec = _job(random, seed)
    spec = replace(spec, steps=min(spec.steps, 24), link_figures=(None, "tcp", "ports")[seed % 3])
    if fault != "link":
        return replace(spec, fault=fault and _fault(random, spec))
    rank, per_host = random.randrange(spec.ranks), spec.ranks_per_host
    host = tuple(own for own in range(spec.ranks) if own // per_host == rank // per_host)
    since = random.choice([0, random.randint(7, spec.steps - 5)])
    link = SlowLink(random.choice([(rank,), host]), _log_uniform(random, 3, 12), since)
    return replace(spec, link=link)


def _weighted(random: Random, weights: dict):
    return random.choices(list(weights), list(weights.values()))[0]


def _log_uniform(random: Random, least: float, most: float) -> float:
    return math.exp(random.uniform(math.log(least), math.log(most)))


def _job(random: Random, seed: int) -> Spec:
    layout, scale = _weighted(random, _LAYOUTS), random.random()
    sizes = _SMALL_SIZES if scale < 0.88 else _LARGE_SIZES if scale < 0.98 else {1024: 1}
    if layout == "tensor":
        sizes = {size: weight for size, weight in sizes.items() if size >= 4}
    ranks = _weighted(random, sizes)
    is_large = ranks > 64
    tensor_ranks = random.choice([it for it in (2, 4, 8) if ranks % it == 0 and it < ranks] or [1])
    per_host = 8 if is_large else _weighted(random, {8: 5, 4: 3, 2: 1, 1: 1 if ranks <= 8 else 0})
    stages = random.choice([it for it in (2, 3, 4, 4, 8) if ranks % it == 0])
    bound = _weighted(random, {"gpu": 70, "host": 15, "transfers": 15})
    host_share = random.uniform(1.05, 1.6) if bound == "host" else random.uniform(0.1, 0.7)
    transfer_share = random.uniform(0.8, 1.5) if bound == "transfers" else random.uniform(0.05, 0.4)
    spec = Spec(
        layout=layout,
        ranks=ranks,
        steps=random.randint(12, 16 if is_large else 24 if layout == "pipeline" else 40),
        noise=_noise(random, ranks),
        seed=seed,
        ranks_per_host=max(per_host, tensor_ranks) if layout == "tensor" else per_host,
        step_ms=_log_uniform(random, 20, 1000 / (max(host_share, 1) + transfer_share)),
        host_share=host_share,
        transfer_share=transfer_share,
        sync_every=_weighted(random, {1: 50, 2: 5, 4: 10, 5: 10, 0: 25}),
        queue_steps=random.uniform(0.4, 2.5),
        layers=1 if layout == "pipeline" else 2 if is_large else random.randint(2, 5),
        tensor_ranks=tensor_ranks,
        stages=stages,
        microbatches=max(stages, 4 if is_large else random.choice([4, 6])),
        optimizer_in_graph=random.random() < 0.3,
        evaluation=_weighted(random, {None: 75, "all": 15, "rank0": 10})
        if layout in ("ddp", "graph", "replicas")
        else _weighted(random, {None: 80, "all": 20}),
        checkpoint=random.random() < 0.2,
        interlude_every=random.randint(7, 11),
        gpu_metrics=random.random() < 0.4,
        kineto_arguments=random.choice(["plain", "numbered"]),
        kineto_modules=random.random() < 0.3,
    )
    if layout in ("ddp", "fsdp") and random.random() < 0.4:
        return replace(spec, kineto_arguments="none")
    return spec


def _noise(random: Random, ranks: int) -> Noise:
    loss = _weighted(random, {None: 70, "scattered": 20, "burst": 10})
    return Noise(
        kernel_jitter=random.uniform(0.005, 0.03),
        speed_spread=random.uniform(0.006, 0.012),
        host_jitter=random.uniform(0.04, 0.15),
        transfer_jitter=random.uniform(0.02, 0.08),
        host_tail_share=random.uniform(0.002, 0.01),
        hiccups=random.randint(0, 2 + ranks // 128),
        first_step=_log_uniform(random, 2, 30),
        clock_offset_ms=random.choice([1, 30, 1000, 1000]),
        drift_ppm=random.choice([5, 50]),
        lost_share=random.uniform(0.001, 0.01) if loss == "scattered" else 0,
        lost_burst=loss == "burst",
    )


def _fault(random: Random, spec: Spec) -> Fault:
    cause = random.choice(get_args(Cause))
    # On rank 0, a stall outside all phases is taken to be logging.
    suspects = range(cause == "other", spec.ranks)
    pattern = _weighted(random, _PATTERNS)
    if pattern == "rotating" and (spec.layout == "replicas" or len(suspects) < 2):
        pattern = "constant"
    via = _weighted(random, {"host": 2, "slower": 1, "extra": 1}) if cause in PHASES else "host"
    return Fault(
        cause=cause,
        ranks=tuple(suspects) if pattern == "rotating" else _culprits(random, spec, suspects),
        pattern=pattern,
        cost=_MIN_COST * (0.98 / _MIN_COST) ** random.random() ** 2,
        via="slower" if spec.is_replayed(cause) else via,
        place=random.randrange(1000),
        hit_share=random.uniform(0.15, 0.5),
        in_unison=random.random() < 0.5,
        throttle=random.choice([None, "power", "heat"]) if cause == "kernels" else None,
    )


def _culprits(random: Random, spec: Spec, suspects: range) -> tuple[int, ...]:
    who, per_host = _weighted(random, {"one": 55, "several": 23, "node": 22}), spec.ranks_per_host
    if who == "node" and 2 * per_host <= spec.ranks:
        first = random.choice([it for it in range(0, spec.ranks, per_host) if it in suspects])
        return tuple(range(first, min(first + per_host, spec.ranks)))
    count = random.randint(2, min(5, spec.ranks // 2)) if who != "one" and spec.ranks >= 4 else 1
    return tuple(sorted(random.sample(suspects, count)))
