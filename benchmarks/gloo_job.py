"""A real gloo job in one of four layouts, with an optional fault. It knows nothing of ranktape.

Layers may sleep in place of a device's work, so that more ranks than cores still run side by side.
With --price it turns the fault on and off, and prints its mean step in ms without and with it.
"""

import argparse
import gc
import time
from collections.abc import Callable
from typing import Any

import torch
import torch._dynamo  # an optimizer's first step would import it again in every rank
import torch.distributed as dist
from forking import fork_ranks
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, Dataset

LAYOUTS = ("ddp", "fsdp", "pipeline", "two_level")
CAUSES = ("data", "forward", "backward", "optimizer", "gc", "other")
WIDTH, LAYERS, MICRO_BATCHES = 64, 3, 3


class Fault:
    """Strikes at most once a step, the first time that its place is reached."""

    def __init__(self, options: argparse.Namespace, rank: int) -> None:
        self._options, self._rank = options, rank
        self._is_due = False
        if options.cause == "gc":
            gc.freeze()
            self._objects: list[list[int]] = [[] for _ in range(50_000)]

    def prepare(self, step: int) -> None:
        options = self._options
        ranks = [step * 5 % options.ranks] if options.rotate else options.slow_ranks
        self._is_due = self._rank in ranks and step % options.every == options.every - 1

    def at(self, place: str) -> None:
        if self._is_due and place == self._options.cause:
            self._is_due = False
            until = time.monotonic() + self._options.slow_ms / 1000
            while place == "gc" and time.monotonic() < until:
                gc.collect()
            time.sleep(max(until - time.monotonic(), 0))


class DeviceWork(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, seconds: float, fault: Fault | None) -> Tensor:
        context.seconds, context.fault = seconds, fault
        time.sleep(seconds)
        return x.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        time.sleep(2 * context.seconds)
        if context.fault:
            context.fault.at("backward")
        return gradient, None, None


class SumOverGroup(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, group: Any) -> Tensor:
        context.group, x = group, x.clone()
        dist.all_reduce(x, group=group)
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gradient = gradient.clone()
        dist.all_reduce(gradient, group=context.group)
        return gradient, None


class Layer(nn.Module):
    def __init__(self, seconds: float, fault: Fault | None, group: Any) -> None:
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)
        self.seconds, self.fault, self.group = seconds, fault, group

    def forward(self, x: Tensor) -> Tensor:
        if self.fault:
            self.fault.at("forward")
        x = DeviceWork.apply(self.linear(x).tanh(), self.seconds, self.fault)
        return SumOverGroup.apply(x, self.group) if self.group else x


class Samples(Dataset[Tensor]):
    def __init__(self, size: int, fault: Fault) -> None:
        self.size, self.fault = size, fault

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> Tensor:
        self.fault.at("data")
        return torch.randn(64, WIDTH)


class Descent(torch.optim.Optimizer):
    def __init__(self, model: nn.Module, fault: Fault) -> None:
        super().__init__(model.parameters(), {})
        self.fault = fault

    @torch.no_grad()
    def step(self) -> None:
        self.fault.at("optimizer")
        for parameter in self.param_groups[0]["params"]:
            parameter.add_(parameter.grad, alpha=-0.01)


def _average_gradients(model: nn.Module, group: Any) -> None:
    dist.all_reduce(torch.cat([it.grad.flatten() for it in model.parameters()]), group=group)


def _pipeline_pass(model: nn.Module, batch: Tensor, stage: int, stages: int) -> None:
    rank, passes = dist.get_rank(), []
    for x in batch:
        if stage:
            dist.recv(x := torch.empty_like(x), rank - 1)
        passes.append((x.requires_grad_(), y := model(x)))
        if stage < stages - 1:
            dist.send(y.detach(), rank + 1)
    for x, y in passes:
        gradient = torch.ones_like(y)
        if stage < stages - 1:
            dist.recv(gradient, rank + 1)
        y.backward(gradient)
        if stage:
            dist.send(x.grad, rank - 1)


def build(options: argparse.Namespace, fault: Fault) -> tuple[nn.Module, Callable[[Tensor], None]]:
    """The model, and its forward and backward pass."""
    layout, ranks = options.layout, options.ranks
    inner = {"two_level": 2, "pipeline": min(ranks, 4)}.get(layout, 1)
    mesh = init_device_mesh("cpu", (ranks // inner, inner), mesh_dim_names=("outer", "inner"))
    seconds = options.device_ms / 3000 / LAYERS / (MICRO_BATCHES if layout == "pipeline" else 1)
    group = mesh.get_group("inner") if layout == "two_level" else None
    model: nn.Module = nn.Sequential(
        *(Layer(seconds, fault if it == 1 else None, group) for it in range(LAYERS))
    )
    if layout == "ddp":
        model = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.01)
    elif layout == "fsdp":
        for module in (*model.children(), model):
            fully_shard(module, mesh=mesh["outer"])

    def train(batch: Tensor) -> None:
        if layout == "pipeline":
            _pipeline_pass(model, batch, mesh.get_local_rank("inner"), inner)
        else:
            model(batch).square().mean().backward()
        if 1 < inner < ranks:
            _average_gradients(model, mesh.get_group("outer"))

    return model, train


def run_rank(rank: int, options: argparse.Namespace, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=options.ranks)
    fault = Fault(options, rank)
    model, train = build(options, fault)
    optimizer = Descent(model, fault)
    batches = iter(DataLoader(Samples(10_000, fault), MICRO_BATCHES))

    def run_steps(count: int, is_faulty: bool) -> float:
        began = time.monotonic()
        for step in range(count):
            if is_faulty:
                fault.prepare(step)
            batch = next(batches)
            fault.at("other")
            fault.at("gc")
            optimizer.zero_grad()
            train(batch)
            optimizer.step()
            if rank == 0 and options.pause and step % 5 == 4:
                pause(options, model, folder)
        dist.barrier()
        return 1000 * (time.monotonic() - began) / count

    if options.price:
        run_steps(2, False)
        # In this order, a machine that slows down weighs on both alike.
        before, *faulty, after = (run_steps(options.steps, it) for it in (False, True, True, False))
        if rank == 0:
            print((before + after) / 2, sum(faulty) / 2, flush=True)
    else:
        run_steps(options.steps, True)
    dist.destroy_process_group()


def pause(options: argparse.Namespace, model: Any, folder: str) -> None:
    if options.pause == "checkpoint":
        torch.save(torch.zeros(20_000_000), f"{folder}/checkpoint")
        return
    model.eval()
    with torch.no_grad():
        for batch in DataLoader(torch.randn(12, 64, WIDTH)):
            model.module(batch)
    model.train()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layout", choices=LAYOUTS, default="ddp")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--steps", type=int, default=25)
    parser.add_argument("--device-ms", type=float, default=0, help="slept by each rank in a step")
    parser.add_argument("--cause", choices=CAUSES)
    parser.add_argument("--slow-ms", type=float, default=40)
    parser.add_argument("--slow-ranks", type=int, nargs="*", default=[])
    parser.add_argument("--every", type=int, default=1, help="strike in one step of so many")
    parser.add_argument("--rotate", action="store_true", help="strike another rank each step")
    parser.add_argument("--pause", choices=("checkpoint", "evaluation"), help="of rank 0, in ddp")
    parser.add_argument("--price", action="store_true", help="four rounds of so many steps")
    options = parser.parse_args()
    raise SystemExit(fork_ranks(run_rank, options))


if __name__ == "__main__":
    main()
