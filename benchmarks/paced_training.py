"""A DDP job of two ranks on gloo. It sleeps in each step as a host does for its GPU."""

import multiprocessing
import sys
import tempfile
import time

import torch
import torch._dynamo  # an optimizer's first step would import it again in every rank
import torch.distributed as dist
from torch import nn

LAYERS, WIDTH, SLEEP_S = 16, 16, 0.012


def train(rank: int, steps: int, store: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    layers = (nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU()) for _ in range(LAYERS))
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.ones(4, WIDTH)).sum().backward()
        optimizer.step()
        time.sleep(SLEEP_S)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork").Process
        ranks = [fork(target=train, args=(n, int(sys.argv[1]), f"{folder}/store")) for n in (0, 1)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
    print("ended", time.time_ns(), flush=True)
    sys.exit(any(process.exitcode for process in ranks))
