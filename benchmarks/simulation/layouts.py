"""Where each kind of parallelism communicates."""

from .noise import Floats
from .trainer import Trainer

_ACCUMULATE = "torch::autograd::AccumulateGrad"


class DataParallel(Trainer):
    """Each layer's gradients are a bucket, which is reduced while backward goes on."""

    root = ("DistributedDataParallel", "Transformer")
    gradient_share = 1.0  # of the transfers

    def after_gradients(self, layer: int) -> None:
        if groups := self.groups.get("data"):
            ns = self.transfer_ns * self.gradient_share / self.spec.layers
            with self.node(_ACCUMULATE):
                # The first bucket is small, so that transfers start early.
                is_first = layer == self.spec.layers - 1
                self.nccl.collective("all_reduce", groups, ns * (0.6 if is_first else 1.1))

    def finish_backward(self) -> None:
        if groups := self.groups.get("data"):
            self.cohort.wait_for(groups.stream)


class TensorParallel(DataParallel):
    """Compute also waits for a reduction within a small group after each module."""

    gradient_share = 0.5

    def after_module(self, phase: str) -> None:
        if phase == "forward":
            self._reduce()
        else:
            with self.node("_CopyToModelParallelRegionBackward"):
                self._reduce()

    def _reduce(self) -> None:
        groups, ns = self.groups["tensor"], self.transfer_ns * (1 - self.gradient_share)
        self.nccl.collective("all_reduce", groups, ns / (4 * self.spec.layers))
        self.cohort.wait_for(groups.stream)


class FullySharded(Trainer):
    """The next layer is gathered while this one computes. All transfers share a stream."""

    root = ("FullyShardedDataParallel", "Transformer")
    _gathered: Floats

    def before_layer(self, layer: int, phase: str) -> None:
        if phase == "forward":
            self._unshard(layer, 0, self.spec.layers - 1)
        else:
            with self.node("ViewBackward0"):
                self._unshard(layer, self.spec.layers - 1, 0)

    def after_gradients(self, layer: int) -> None:
        with self.node(_ACCUMULATE):
            self._transfer("reduce_scatter")

    def finish_backward(self) -> None:
        self.cohort.wait_for(self.groups["data"].stream)

    def _unshard(self, layer: int, first: int, last: int) -> None:
        if layer == first:
            self._gathered = self._transfer("all_gather")
        self.cohort.wait_until(self._gathered)
        if layer != last:
            self._gathered = self._transfer("all_gather")

    def _transfer(self, name: str) -> Floats:
        groups = self.groups["data"]
        self.nccl.collective(name, groups, self.transfer_ns / (3 * self.spec.layers))
        return self.cohort.tails[groups.stream]
