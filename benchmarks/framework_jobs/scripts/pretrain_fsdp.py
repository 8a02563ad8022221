"""Pretrains with FSDP2 and tensor parallelism, and saves distributed checkpoints."""

import time

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from device import compute
from job import launch, rank, settings, waiting, work
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

WIDTH, LAYERS = 16, 2


def draw_sequences(generator):
    with work(0.001) as seconds:
        time.sleep(seconds)
    return torch.randn(4, 8, WIDTH, generator=generator)


def batches(seed):
    generator = torch.Generator().manual_seed(seed)
    while True:
        yield draw_sequences(generator)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(WIDTH, 2 * WIDTH, bias=False)
        self.down = nn.Linear(2 * WIDTH, WIDTH, bias=False)

    def apply_rotary(self, hidden):
        with work(0.001) as seconds:
            time.sleep(seconds)
        return hidden

    def forward(self, hidden):
        inner = compute(self.up(self.apply_rotary(hidden)).relu(), settings.step_s / LAYERS)
        return hidden + self.down(inner)


def build_model(mesh):
    with work(0.03) as seconds:
        time.sleep(seconds)
    torch.manual_seed(0)
    model = nn.Sequential(*(Block() for _ in range(LAYERS)))
    for block in model:
        if mesh["tp"].size() > 1:
            plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
            parallelize_module(block, mesh["tp"], plan)
        fully_shard(block, mesh=mesh["dp"])
    return fully_shard(model, mesh=mesh["dp"])


def orthogonalize(optimizer, args, kwargs):
    with work(0.001) as seconds:
        time.sleep(seconds)


def emit_metrics(step, loss):
    with work(0.002) as seconds:
        time.sleep(seconds)
    if rank() == 0:
        print(f"step {step}: loss {loss:.3f}")


@torch.no_grad()
def run_probes(model):
    model.eval()
    loss = model(torch.ones(4, 8, WIDTH)).square().mean()
    with work(0.005) as seconds:
        time.sleep(seconds)
    dist.all_reduce(loss)
    model.train()


class BucketWriter(dcp.FileSystemWriter):
    def write_data(self, plan, planner):
        with work(0.01) as seconds:
            time.sleep(seconds)
        return super().write_data(plan, planner)


class Checkpointer:
    def __init__(self):
        # The saving thread must not share a group with the training loop.
        self.group = dist.new_group(backend="gloo")
        self.pending = None

    def save(self, model, step):
        self.finish()
        state, writer = model.state_dict(), BucketWriter(f"checkpoints/{step}", sync_files=False)
        if settings.save_in_background:
            self.pending = dcp.async_save(state, storage_writer=writer, process_group=self.group)
        else:
            dcp.save(state, storage_writer=writer)

    def finish(self):
        if self.pending:
            with waiting():
                self.pending.result()


def main():
    dist.init_process_group("gloo")
    shape = (settings.ranks // settings.tensor_parallel, settings.tensor_parallel)
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp"))
    model, checkpointer = build_model(mesh), Checkpointer()
    optimizer = torch.optim.SGD(model.parameters(), 1e-2)
    optimizer.register_step_pre_hook(orthogonalize)
    data = batches(mesh["dp"].get_local_rank())
    for step in range(1, settings.steps + 1):
        loss = model(next(data)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % settings.log_every == 0:
            total = loss.detach().clone()
            dist.all_reduce(total, group=mesh["dp"].get_group())
            emit_metrics(step, total.item() / shape[0])
        if step % settings.evaluate_every == 0:
            run_probes(model)
        if step % settings.save_every == 0:
            checkpointer.save(model, step)
    checkpointer.finish()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    launch(main)
