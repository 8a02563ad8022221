"""The training script that every rank runs."""

import contextlib

import numpy as np

from . import pipeline
from .cohort import Cohort, Node
from .layouts import DataParallel, FullySharded, TensorParallel
from .noise import MS, US, Floats, Jitter, random_for
from .spec import Spec
from .trace import Trace
from .trainer import Trainer

_TRAINERS = {
    "ddp": DataParallel,
    "graph": DataParallel,
    "fsdp": FullySharded,
    "tensor": TensorParallel,
}
_EVALUATION_BATCHES = 3
_LOGGING_SHARE = 0.004  # of a step


def train(spec: Spec, hits: Floats, sizes_ns: Floats, trace: Trace | None = None) -> Floats:
    """When each step's work was done, by step, world and rank."""
    loop = _Loop(spec, hits, sizes_ns, trace)
    return np.array([loop.run_step(step) for step in range(spec.steps)])


class _Loop:
    def __init__(self, spec: Spec, hits: Floats, sizes_ns: Floats, trace: Trace | None) -> None:
        self._spec = spec
        self._random = random_for(spec, "loop")
        self._graph: list[Node] = []
        self._stages: list[Trainer] = []
        count = spec.stages if spec.layout == "pipeline" else 1
        for index, ranks in enumerate(np.arange(spec.ranks).reshape(count, -1)):
            cohort = Cohort(ranks, len(sizes_ns), Jitter(spec, ranks, "training"), trace)
            stage = _TRAINERS.get(spec.layout, Trainer)(spec, cohort, hits, sizes_ns)
            stage.first_layer, stage.has_loss = index * spec.layers, index == count - 1
            self._stages.append(stage)
            cohort.stall(self._random.uniform(1, 20, len(ranks)) * MS)
            with cohort.range("data", "DataLoader.start"):
                cohort.work(30 * MS)

    def run_step(self, step: int) -> Floats:
        spec = self._spec
        with contextlib.ExitStack() as turns:
            for stage in self._stages:
                turns.enter_context(stage.cohort.range("step", f"ProfilerStep#{step}"))
                stage.delays.begin_step(step)
                stage.nccl.step = step
                stage.fetch()
            self._learn(step)
            done = np.hstack([stage.cohort.done for stage in self._stages])
            for stage in self._stages:
                stage.delays.end_step()
                if spec.sync_every and (step + 1) % spec.sync_every == 0:
                    stage.read_loss()
                stage.cohort.work(_LOGGING_SHARE * stage.step_ns)
                if step == 0:
                    stage.cohort.bound_queue(spec.queue_steps)
                if step == spec.steps - 1:
                    stage.cohort.synchronize("cudaDeviceSynchronize")
            if spec.has_interlude_after(step):
                self._interlude(step)
        return done

    def _learn(self, step: int) -> None:
        first, layout = self._stages[0], self._spec.layout
        if layout == "pipeline":
            pipeline.train(self._stages)
        elif layout == "graph" and step > 0:
            first.cohort.replay(self._graph)
        else:
            first.forward()
            first.backward()
        if layout == "graph" and step == 0:
            with first.cohort.capturing(self._graph):
                first.forward()
                first.backward()
                if self._spec.optimizer_in_graph:
                    first.update()
        if step == 0 or not self._spec.is_replayed("optimizer"):
            for stage in self._stages:
                stage.update()

    def _interlude(self, step: int) -> None:
        spec, cohort = self._spec, self._stages[0].cohort
        if spec.evaluation == "all":
            self._evaluate()
            for stage in self._stages:
                if stage.has_loss and (groups := stage.groups.get("data")):
                    stage.nccl.collective("all_reduce", groups, 0)
                    stage.cohort.wait_for(groups.stream)
                    stage.read_loss()
        with cohort.only(cohort.ranks == 0, Jitter(spec, cohort.ranks, f"interlude {step}")):
            if spec.evaluation == "rank0":
                self._evaluate()
            if spec.checkpoint:
                with cohort.range("checkpoint", "torch.save"):
                    cohort.copy("Device-to-Host", 1 << 26, 3 * MS)
                    cohort.synchronize()
                    cohort.stall(self._random.uniform(1, 6, 1) * spec.step_ms * MS)
                cohort.work(100 * US)

    def _evaluate(self) -> None:
        for _ in range(_EVALUATION_BATCHES):
            for stage in self._stages:
                stage.mode = "evaluation"
                stage.fetch()
            if self._spec.layout == "pipeline":
                pipeline.infer(self._stages)
            else:
                self._stages[0].forward()
            for stage in self._stages:
                stage.read_loss()
                stage.mode = None
