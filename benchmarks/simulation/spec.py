"""What to simulate. A spec decides everything, its noise included."""

from dataclasses import dataclass
from typing import Literal

Layout = Literal["ddp", "fsdp", "tensor", "pipeline", "graph", "replicas"]
Cause = Literal["data", "gc", "forward", "backward", "optimizer", "kernels", "other"]
Pattern = Literal["constant", "intermittent", "rotating"]

PHASES = ("forward", "backward", "optimizer")
MIN_HITS = 4


@dataclass(frozen=True)
class Fault:
    cause: Cause = "data"
    ranks: tuple[int, ...] = (1,)  # for a rotating fault, those that take turns
    pattern: Pattern = "constant"
    cost: float = 0.3  # as a share of the healthy step; the fault is sized to cost this
    delay_ms: float | None = None  # the size of each hit, to use in place of `cost`
    # In a phase: its host stalls at one place, its kernels are slower, or it has one more.
    via: Literal["host", "slower", "extra"] = "host"
    place: int = 0  # picks the module or operator
    hit_share: float = 0.3  # of the steps, if intermittent
    in_unison: bool = True  # whether intermittent culprits are hit in the same steps
    throttle: Literal["power", "heat"] | None = None  # what metrics say of slower `kernels`


@dataclass(frozen=True)
class SlowLink:
    ranks: tuple[int, ...] = (1,)  # what they send to other hosts is slow
    slowness: float = 4
    since: int = 0  # the first step


@dataclass(frozen=True)
class Noise:
    kernel_jitter: float = 0.015  # this and the next three are relative standard deviations
    speed_spread: float = 0.01  # lasting, between GPUs and between CPUs
    host_jitter: float = 0.1
    transfer_jitter: float = 0.04
    host_tail_share: float = 0.005  # of host delays, which take several times as long
    hiccups: int = 1  # one-off delays of up to half a step, in the whole job
    gc_pauses: bool = True
    first_step: float = 5.0  # how much longer it takes, in steps
    clock_offset_ms: float = 1000.0  # the most by which two hosts differ
    drift_ppm: float = 50.0  # likewise
    lost_share: float = 0.0  # of the GPUs' records
    lost_burst: bool = False  # one rank loses them all for a step or so


@dataclass(frozen=True)
class Spec:
    layout: Layout = "ddp"
    ranks: int = 4
    steps: int = 16
    fault: Fault | None = None
    noise: Noise = Noise()
    seed: int = 0
    ranks_per_host: int = 8
    step_ms: float = 100.0  # were the GPU never kept waiting by its host or by transfers
    host_share: float = 0.4  # the host's work against the GPU's; over 1 is host-bound
    transfer_share: float = 0.25  # likewise for transfers
    sync_every: int = 1  # steps between calls of `.item()`; 0 for never
    queue_steps: float = 1.5  # the launch queue's length, in steps
    layers: int = 3  # on each rank
    tensor_ranks: int = 2  # in a tensor-parallel group
    stages: int = 2  # of a pipeline; the other ranks are replicas
    microbatches: int = 4
    optimizer_in_graph: bool = False
    evaluation: Literal["all", "rank0"] | None = None
    checkpoint: bool = False
    interlude_every: int = 8  # steps between evaluations and checkpoints
    gpu_metrics: bool = False
    link: SlowLink | None = None
    link_figures: Literal["tcp", "ports"] | None = None  # what the host's sampler sees of links
    # What Kineto says of a collective: nothing, its arguments, or those and `Seq`.
    kineto_arguments: Literal["none", "plain", "numbered"] = "plain"
    kineto_modules: bool = False  # `with_stack`; implied where no wrapper marks the forward pass

    def __post_init__(self) -> None:
        divisor = {"tensor": self.tensor_ranks, "pipeline": self.stages}.get(self.layout, 1)
        if self.ranks % divisor:
            raise ValueError(f"{self.ranks} ranks do not divide into groups of {divisor}")
        if self.evaluation == "rank0" and self.is_sharded:
            raise ValueError(f"one rank of a {self.layout} job cannot evaluate alone")
        if fault := self.fault:
            if not fault.ranks or not set(fault.ranks) <= set(range(self.ranks)):
                raise ValueError(f"the fault's ranks {fault.ranks} are not among the job's")
            if fault.pattern == "intermittent" and self.steps <= MIN_HITS + 1:
                raise ValueError(f"{self.steps} steps are too few for an intermittent fault")
            if self.is_replayed(fault.cause) and fault.via != "slower":
                raise ValueError(f"a graph replays {fault.cause}, so only via='slower' applies")

    @property
    def is_sharded(self) -> bool:
        return self.layout in ("fsdp", "tensor", "pipeline")

    @property
    def hosts(self) -> int:
        return -(-self.ranks // self.ranks_per_host)

    def is_replayed(self, phase: str) -> bool:
        captured = PHASES if self.optimizer_in_graph else PHASES[:2]
        return self.layout == "graph" and phase in captured

    def has_interlude_after(self, step: int) -> bool:
        is_due = (step + 1) % self.interlude_every == 0 and step + 1 < self.steps
        return is_due and bool(self.evaluation or self.checkpoint)
