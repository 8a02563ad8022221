"""A gloo job whose loop has the bug that its first argument names. Its ranks are forked."""

import multiprocessing
import os
import signal
import sys
import time
from datetime import timedelta

import quick_import  # noqa: F401
import torch
import torch.distributed as dist

BUG, WORLD = sys.argv[1], int(sys.argv[2])
BATCHES, ODD_BATCH = 8, 5


class Items(torch.utils.data.Dataset):
    def __len__(self):
        return BATCHES - (BUG == "uneven" and dist.get_rank() == 1)

    def __getitem__(self, index):
        if index == ODD_BATCH and dist.get_rank() == 1:
            read_item()
        return torch.ones(4)


def read_item():
    if BUG == "worker_killed":
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGKILL)
    if BUG == "worker_stuck":
        time.sleep(100)


def gather_weights(model, group):
    dist.all_gather([torch.empty(4, 4) for _ in range(WORLD)], model.weight.detach(), group)


def train(rank):
    dist.init_process_group(
        "gloo", f"file://{os.getcwd()}/store", timedelta(seconds=20), WORLD, rank
    )
    group = dist.new_group(timeout=timedelta(seconds=3), group_desc="DATA_PARALLEL_GROUP")
    model = torch.nn.Linear(4, 4)
    loader = torch.utils.data.DataLoader(Items(), num_workers=2 * BUG.startswith("worker"))
    for index, batch in enumerate(loader):
        if BUG == "skip" and (rank, index) == (1, ODD_BATCH):
            continue
        model(batch).sum().backward()
        dist.all_reduce(model.weight.grad, group=group)
        time.sleep(0.01)
    if BUG == "alone":
        if rank == 0:
            gather_weights(model, group)
        time.sleep(100)


ranks = [
    multiprocessing.get_context("fork").Process(target=train, args=(it,)) for it in range(WORLD)
]
for process in ranks:
    process.start()
while multiprocessing.active_children() and not any(it.exitcode for it in ranks):
    time.sleep(0.1)
for process in ranks:  # as torchrun does
    process.terminate()
    process.join()
sys.exit(1)
