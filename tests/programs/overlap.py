"""Rank 0 computes in Python while its all-reduce waits for rank 1, and then waits itself."""

import time

import torch
import torch.distributed as dist
from torch import nn


class Slow(nn.Linear):
    def forward(self, batch):
        time.sleep(0.02)
        return super().forward(batch)


dist.init_process_group("gloo")
model = Slow(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for _ in range(4):
    time.sleep(0.3 * dist.get_rank())
    work = dist.all_reduce(torch.ones(4), async_op=True)
    model(torch.ones(4)).sum().backward()
    work.wait()
    optimizer.step()
dist.destroy_process_group()
