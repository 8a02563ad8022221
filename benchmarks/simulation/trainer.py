"""The pieces of a training step as PyTorch runs them, with hooks for each kind of parallelism."""

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator

from .cohort import Cohort
from .delays import Delays
from .groups import groups_of
from .model import LAYER, LOSS, OPERATORS_PER_LAYER, PHASE_SHARES, UPDATE, Operator
from .nccl import Nccl
from .noise import MS, US, Floats
from .spec import Spec
from .trace import AUTOGRAD_THREAD, MAIN_THREAD

_NODE = "autograd::engine::evaluate_function: "
_FETCH_SHARE = 0.012  # of a step
_COPY_SHARE = 0.003
_COPIED_BYTES_PER_NS = 24


class Trainer:
    """A model with no parallelism."""

    root = ("Transformer",)  # the classes of its wrappers, and then its own

    def __init__(self, spec: Spec, cohort: Cohort, hits: Floats, sizes_ns: Floats) -> None:
        is_pipeline = spec.layout == "pipeline"
        self.spec = spec
        self.cohort = cohort
        self.nccl = Nccl(spec, cohort)
        self.groups = groups_of(spec)
        self.passes = spec.microbatches if is_pipeline else 1
        self.delays = Delays(spec, cohort, hits, sizes_ns, self.passes)
        self.step_ns = spec.step_ms * MS
        bubble = spec.stages - 1 if is_pipeline else 0
        self.compute_ns = self.step_ns * self.passes / (self.passes + bubble)
        self.transfer_ns = self.compute_ns * spec.transfer_share
        self.first_layer = 0
        self.has_loss = True
        self.mode: str | None = None  # `evaluation`, during one
        operators = 2 * self.passes * spec.layers * OPERATORS_PER_LAYER + len(UPDATE)
        self._operator_ns = self.compute_ns * spec.host_share / operators
        self._sequence = itertools.count(1)
        self._saved: deque[list[int]] = deque()  # the sequence numbers of each unfinished pass
        self._is_warm = False

    def before_layer(self, layer: int, phase: str) -> None:
        pass

    def after_module(self, phase: str) -> None:
        pass

    def after_gradients(self, layer: int) -> None:
        pass

    def finish_backward(self) -> None:
        pass

    def fetch(self) -> None:
        cohort = self.cohort
        self.delays.before_fetch()
        with cohort.range("data", "DataLoader.next"):
            cohort.work(_FETCH_SHARE * self.step_ns)
            self.delays.in_fetch()
        with cohort.range("op", "aten::to"):
            ns = _COPY_SHARE * self.step_ns
            cohort.copy("Host-to-Device", int(ns * _COPIED_BYTES_PER_NS), ns)

    def forward(self) -> None:
        numbers: list[int] = []
        with contextlib.ExitStack() as wrappers:
            for depth, class_name in enumerate(self.root):
                path = self.root[0] + ".module" * depth
                wrappers.enter_context(self._module(path, class_name))
            for layer in range(self.spec.layers):
                self._forward_layer(f"{path}.layers.{self.first_layer + layer}", layer, numbers)
        if self.has_loss:
            with self._module("CrossEntropyLoss", "CrossEntropyLoss"):
                self._forward_operator(LOSS, numbers)
        if self.mode is None:
            self._saved.append(numbers)

    def backward(self) -> None:
        cohort, numbers = self.cohort, self._saved.popleft()
        with cohort.range("backward", "backward"):
            cohort.work(40 * US)
            cohort.thread = AUTOGRAD_THREAD
            if self.has_loss:
                self._backward_operator(LOSS, numbers)
            for layer in reversed(range(self.spec.layers)):
                self.before_layer(layer, "backward")
                for _, _, operators in reversed(LAYER):
                    for operator in reversed(operators):
                        self._backward_operator(operator, numbers)
                    self.after_module("backward")
                self.after_gradients(layer)
            self.finish_backward()
            cohort.thread = MAIN_THREAD
            cohort.work(40 * US)

    def update(self) -> None:
        with self.cohort.range("optimizer", "AdamW.step", detail="0"):
            for index, operator in enumerate(UPDATE):
                self.delays.before_operator("optimizer", index)
                with self.cohort.range("op", operator.name):
                    self._run(operator.kernel, "optimizer", index, operator.share)

    def read_loss(self) -> None:
        with self.cohort.range("op", "aten::item"):
            self.cohort.copy("Device-to-Host", 4, 2 * US)
            self.cohort.synchronize()

    def node(self, name: str) -> contextlib.AbstractContextManager[None]:
        return self.cohort.range("op", _NODE + name)

    @contextlib.contextmanager
    def _module(self, path: str, class_name: str) -> Iterator[None]:
        with self.cohort.range("module", path, detail=class_name, category=self.mode):
            self.cohort.work(10 * US)
            yield

    def _forward_layer(self, path: str, layer: int, numbers: list[int]) -> None:
        with self._module(path, "Block"):
            self.before_layer(layer, "forward")
            for name, class_name, operators in LAYER:
                with self._module(f"{path}.{name}", class_name):
                    for operator in operators:
                        self._forward_operator(operator, numbers)
                    self.after_module("forward")

    def _forward_operator(self, operator: Operator, numbers: list[int]) -> None:
        index = len(numbers)
        numbers.append(next(self._sequence))
        self.delays.before_operator("forward", index)
        with self.cohort.range("op", operator.name, sequence_nr=numbers[-1]):
            if not self._is_warm:  # libraries load, and kernels are compiled
                self._is_warm = True
                spread = 0.85 + 0.3 * next(self.cohort.jitter.uniform)
                self.cohort.stall(self.spec.noise.first_step * self.step_ns * spread)
            self._run(operator.kernel, "forward", index, self._share_of(operator))

    def _backward_operator(self, operator: Operator, numbers: list[int]) -> None:
        number = numbers.pop()
        with self.node(operator.node):
            self.delays.before_operator("backward", len(numbers))
            with self.cohort.range("op", operator.node, detail="backward", sequence_nr=number):
                share = self._share_of(operator)
                self._run(operator.backward_kernel, "backward", len(numbers), share)

    def _share_of(self, operator: Operator) -> float:
        return operator.share / (self.spec.layers * self.passes)

    def _run(self, kernel: str, phase: str, index: int, share: float) -> None:
        """`share` is of the phase's time in a step."""
        cohort, phase_share = self.cohort, PHASE_SHARES[phase]
        ns = self.compute_ns * phase_share * share

        def duration() -> Floats:
            added_ns = self.delays.kernel_ns(phase, index, share, phase_share)
            return ns * next(cohort.jitter.kernel) + added_ns

        is_loss = index == self.spec.layers * OPERATORS_PER_LAYER and phase != "optimizer"
        cohort.work(self._operator_ns / 20 if is_loss else self._operator_ns)
        self.delays.in_operator(phase, index)
        cohort.kernel(kernel, duration)
