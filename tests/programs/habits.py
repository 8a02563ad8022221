"""A small job on the CPU with the costly habit that its argument names. Its ranks are forked."""

import multiprocessing
import os
import sys
import time

import quick_import  # noqa: F401
import torch
import torch._dynamo  # once, before the fork
import torch.distributed as dist

HABIT = sys.argv[1]
WORLD = 1 if HABIT == "epochs" else 2


def open_files(_worker):
    time.sleep(0.4)


def average(tensor, times):
    for _ in range(times):
        dist.all_reduce(tensor)


def train(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", world_size=WORLD, rank=rank)
    model = torch.nn.Linear(1024, 1024)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
    if HABIT == "accumulate":
        model = torch.nn.parallel.DistributedDataParallel(model)
    workers = {"num_workers": 1, "worker_init_fn": open_files} if HABIT == "epochs" else {}
    loader = torch.utils.data.DataLoader(torch.ones(3, 1024), **workers)
    for _epoch in range(4):
        for batch in loader:
            for _ in range(4 if HABIT == "accumulate" else 1):
                model(batch).sum().backward()
            if HABIT == "by_hand":
                average(model.weight.grad, 20)
            if HABIT == "chatter":
                average(torch.ones(1), 50)
            optimizer.step()


ranks = [
    multiprocessing.get_context("fork").Process(target=train, args=(it,)) for it in range(WORLD)
]
for process in ranks:
    process.start()
for process in ranks:
    process.join()
sys.exit(any(it.exitcode for it in ranks))
