"""Gathers what a diff needs of a history's steps, while that is read."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from ranktape.analysis.history.alignment import Steps
from ranktape.arrays.grouping import FloatArray, IntArray
from ranktape.model.breakdown.tracks import WORK
from ranktape.model.steps.warm_up import count_long_start
from ranktape.store.history import PHASES

GPU_WORK, COLLECTIVE = "gpu", "collective"

_NAMES = (*WORK, "compile", GPU_WORK, COLLECTIVE)
_ON_HOST = [PHASES.index(name) for name in _NAMES[:-2]]
# The phases' spread is that of a sample of the steps.
_SAMPLED_RECORDS, _MIN_SAMPLED_STEPS = 1 << 17, 64
_WARM_UP_WITHIN = 64  # steps; a job that is slow for longer has an episode


class _Phases:
    """The phases in the steps that one set of ranks took."""

    def __init__(self) -> None:
        self.steps = 0
        self._sums_ns: FloatArray | float = 0.0
        self._sample: list[FloatArray] = []  # at most one, of shape (ranks, steps, names)
        self._lots = np.zeros(0)  # the steps with the lowest are in the sample
        self.numbers: IntArray = np.zeros(0, np.int64)  # of the sample's steps
        self._random = np.random.default_rng(0)

    def add(self, numbers: IntArray, times_ns: FloatArray) -> None:
        ranks, steps, _ = times_ns.shape
        self.steps += steps
        self._sums_ns = self._sums_ns + times_ns.sum(axis=1, keepdims=True, dtype=np.float64)
        most = max(_SAMPLED_RECORDS // ranks, _MIN_SAMPLED_STEPS)
        lots = np.append(self._lots, self._random.random(steps))
        kept = np.argsort(lots)[:most]
        self._lots, self.numbers = lots[kept], np.append(self.numbers, numbers)[kept]
        self._sample = [np.concatenate((*self._sample, times_ns), axis=1)[:, kept]]

    def sample_ns(self) -> FloatArray:
        """It is moved so that its means are those of all the steps."""
        sample_ns = self._sample[0].astype(np.float64)
        moved: FloatArray = (
            sample_ns - sample_ns.mean(axis=1, keepdims=True) + self._sums_ns / self.steps
        )
        return moved


class SummarisedSteps:
    """Every step's length is kept. The warm-up, evaluations and checkpoints are left out."""

    def __init__(self, has_warm_up: bool) -> None:
        self.warm_up, self.warm_up_ns, self.paused_ns = 0, 0.0, 0.0
        self._has_warm_up, self._attempt = has_warm_up, -1
        self._numbers: list[IntArray] = []
        self._lengths_ns: list[FloatArray] = []
        self._by_ranks: dict[tuple[int, ...], _Phases] = defaultdict(_Phases)

    def add(self, attempt: int, steps: Steps) -> None:
        if self._has_warm_up and attempt != self._attempt:
            count = count_long_start(steps.length_ns[:_WARM_UP_WITHIN])
            self.warm_up += count
            self.warm_up_ns += float(steps.length_ns[:count].sum())
            self._attempt, steps = attempt, steps[count:]
        records = steps.records
        own_pauses_ns = steps.phase_ns("checkpoint") + steps.phase_ns("evaluation")
        paused_ns = np.minimum(own_pauses_ns.max(axis=0), steps.length_ns)
        self.paused_ns += float(paused_ns.sum())
        self._numbers.append(steps.numbers.copy())
        self._lengths_ns.append(steps.length_ns - paused_ns)

        is_on_gpu = records["gpu_step_ns"] > 0
        on_gpu_ns = records["gpu_step_ns"] - records["gpu_collective_ns"]
        in_calls_ns = np.where(is_on_gpu, records["gpu_collective_ns"], steps.collective_ns)
        # A pause is idle time on its rank's GPU, and a wait on the other ranks.
        on_gpu_ns = (on_gpu_ns - own_pauses_ns).clip(min=0)
        # The rank that comes last waits for nobody, so its time is nearest to the transfers'.
        least_ns = np.broadcast_to(in_calls_ns.min(axis=0), on_gpu_ns.shape)
        times_ns = np.dstack((records["own_ns"][..., _ON_HOST], on_gpu_ns, least_ns))
        self._by_ranks[tuple(steps.ranks.tolist())].add(steps.numbers, times_ns)

    @cached_property
    def numbers(self) -> IntArray:
        return np.concatenate(self._numbers)

    @cached_property
    def step_ns(self) -> FloatArray:
        return np.concatenate(self._lengths_ns)

    @cached_property
    def ranks(self) -> tuple[int, ...]:
        """If the job changed its size, those that took the most steps together."""
        return max(self._by_ranks, key=lambda ranks: self._by_ranks[ranks].steps)

    @property
    def sampled_numbers(self) -> IntArray:
        return self._by_ranks[self.ranks].numbers

    @cached_property
    def phases(self) -> dict[str, FloatArray]:
        """Of shape (ranks, sampled steps)."""
        sample_ns = self._by_ranks[self.ranks].sample_ns()
        return {name: sample_ns[..., place] for place, name in enumerate(_NAMES)}
