"""Rank 1 is slow. Rank 0 waits for it in the `add` that first uses an all-reduce's result."""

import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module


def rotate(hidden):
    time.sleep(0.02 + 0.15 * dist.get_rank())
    return hidden


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = torch.nn.Linear(8, 8, bias=False), torch.nn.Linear(8, 8, bias=False)

    def forward(self, hidden):
        return hidden + self.down(self.up(rotate(hidden)))


dist.init_process_group("gloo")
plan = {"up": ColwiseParallel(), "down": RowwiseParallel()}
model = parallelize_module(Block(), init_device_mesh("cpu", (2,)), plan)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(15):
    model(torch.ones(2, 8)).sum().backward()
    optimizer.step()
dist.destroy_process_group()
