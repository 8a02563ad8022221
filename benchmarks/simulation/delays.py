"""Puts the fault, hiccups and collections into a cohort's program."""

import numpy as np

from .cohort import Cohort
from .model import EXTRA, OPERATORS_PER_LAYER, UPDATE
from .noise import MS, US, Floats, Jitter, random_for
from .schedule import Hiccup, hiccups
from .spec import Fault, Spec

# A generation, the chance that a rank collects it in a step, and how long that takes.
_COLLECTIONS = ((0, 0.5, 120 * US), (1, 0.06, 700 * US), (2, 0.004, 12 * MS))
_LONGEST_COLLECTION = 0.1  # of a step


class Delays:
    """`hits` are by step and rank, and `sizes_ns` are the fault's in each world."""

    def __init__(
        self, spec: Spec, cohort: Cohort, hits: Floats, sizes_ns: Floats, passes: int
    ) -> None:
        self._spec = spec
        self._fault = spec.fault or Fault()
        self._cohort = cohort
        self._hits = hits[:, cohort.ranks]
        self._sizes_ns = sizes_ns[:, None]
        self._passes = passes
        self._random = random_for(spec, f"collections {cohort.ranks[0]}")
        self._own_jitter = Jitter(spec, cohort.ranks, "fault")
        self._hiccups = [it for it in hiccups(spec) if it.rank in cohort.ranks]
        self._due: list[Hiccup] = []
        self._ns: Floats | None = None  # what the fault adds in this step

    def begin_step(self, step: int) -> None:
        self._ns = self._sizes_ns * self._hits[step] if self._hits[step].any() else None
        self._due = [it for it in self._hiccups if it.step == step]

    def end_step(self) -> None:
        self._ns, self._due = None, []

    def before_fetch(self) -> None:
        if self._spec.noise.gc_pauses:
            self._collect_briefly()
        if self._ns is not None and self._fault.cause == "other":
            self._cohort.stall(self._ns)
        if self._ns is not None and self._fault.cause == "gc" and not self._collects_in_forward:
            self._collect(2, self._ns)

    def in_fetch(self) -> None:
        if self._ns is not None and self._fault.cause == "data":
            self._cohort.stall(self._ns)

    def before_operator(self, phase: str, index: int) -> None:
        if (ns := self._placed(phase, index)) is None:
            return
        cause, via = self._fault.cause, self._fault.via
        if cause == "gc" and phase == "forward" and self._collects_in_forward:
            self._collect(2, ns)
        elif cause == phase and via == "extra":
            cohort = self._cohort
            with cohort.only(ns > 0, self._own_jitter), cohort.range("op", EXTRA.name):
                cohort.kernel(EXTRA.kernel, lambda: ns)
        elif cause == phase and via == "host" and not self._stalls_in_operator:
            self._cohort.stall(ns)

    def in_operator(self, phase: str, index: int) -> None:
        is_due = self._fault.cause == phase and self._fault.via == "host"
        if is_due and self._stalls_in_operator and (ns := self._placed(phase, index)) is not None:
            self._cohort.stall(ns)
        if self._due:
            self._cohort.stall(self._hiccup(phase, index, on_gpu=False))

    def kernel_ns(self, phase: str, index: int, share: float, phase_share: float) -> Floats | float:
        """What is added to a kernel that has `share` of its phase's time in a step."""
        ns = self._hiccup(phase, index, on_gpu=True) if self._due else 0.0
        if self._ns is not None and self._fault.cause == "kernels":
            return ns + self._ns * (share * phase_share)
        if self._ns is not None and (self._fault.cause, self._fault.via) == (phase, "slower"):
            return ns + self._ns * share
        return ns

    @property
    def _stalls_in_operator(self) -> bool:
        return self._fault.place % 2 == 0

    @property
    def _collects_in_forward(self) -> bool:
        return self._fault.place % 2 == 1 and not self._spec.is_replayed("forward")

    def _operators_in(self, phase: str) -> int:
        return len(UPDATE) if phase == "optimizer" else self._spec.layers * OPERATORS_PER_LAYER

    def _placed(self, phase: str, index: int) -> Floats | None:
        if self._ns is None or index != self._fault.place // 2 % self._operators_in(phase):
            return None
        return self._ns if phase == "optimizer" else self._ns / self._passes

    def _hiccup(self, phase: str, index: int, on_gpu: bool) -> Floats:
        ns, count = np.zeros(len(self._cohort.ranks)), self._operators_in(phase)
        for it in list(self._due):
            in_backward, at = divmod(int(it.position * 2 * count), count)
            if (phase, index, on_gpu) == (("forward", "backward")[in_backward], at, it.on_gpu):
                ns += it.ns * (self._cohort.ranks == it.rank)
                self._due.remove(it)
        return ns

    def _collect_briefly(self) -> None:
        count, longest_ns = len(self._cohort.ranks), _LONGEST_COLLECTION * self._spec.step_ms * MS
        for generation, chance, ns in _COLLECTIONS:
            pauses = np.minimum(ns * self._random.lognormal(0, 0.4, count), longest_ns)
            pauses *= self._random.random(count) < chance
            if pauses.any():
                self._collect(generation, pauses)

    def _collect(self, generation: int, ns: Floats) -> None:
        cohort = self._cohort
        with (
            cohort.only(ns > 0, self._own_jitter),
            cohort.range("gc", f"gc generation {generation}"),
        ):
            cohort.stall(ns)
