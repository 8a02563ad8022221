"""A loop whose last rank takes memory in the way that the first argument names."""

import functools
import os
import signal
import sys
import time

import torch

WAY, STEPS, MIB = sys.argv[1], int(sys.argv[2]), 1 << 20
PAUSE_S = float(os.environ.get("PAUSE_S", "0.02"))
kept = []


def take(way, mib=16):
    if way == WAY.partition("+")[0] and is_last:
        kept.append(torch.ones(mib * MIB, dtype=torch.uint8))


class Model(torch.nn.Linear):
    def forward(self, batch):
        take("forward")
        return super().forward(batch)


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, _):
        take("worker")
        return torch.ones(8 * MIB if WAY == "batches" else 8)


def find_gradients(batch):
    model(batch[:, :8]).sum().backward()


is_last, model = True, Model(8, 8)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    is_last = torch.distributed.get_rank() == torch.distributed.get_world_size() - 1
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
workers = int(WAY in ("worker", "batches"))
for batch in torch.utils.data.DataLoader(Batches(), num_workers=workers):
    if WAY.endswith("+closure"):
        optimizer.step(functools.partial(find_gradients, batch))
    else:
        find_gradients(batch)
        optimizer.step()
    take("other")
    if WAY == "objects":
        kept.append(b"x" * 16 * MIB)
    take("huge", 1 << 30)
    if WAY == "batches":
        kept.append(batch)
        batch.sum()
    time.sleep(PAUSE_S)
    if WAY.endswith("+kill") and len(kept) == STEPS - 1:
        os.kill(os.getpid(), signal.SIGKILL)
