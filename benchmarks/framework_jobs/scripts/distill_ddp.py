"""Trains with plain DDP. Rank 0 alone logs, validates and saves."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist
from device import compute
from job import launch, rank, settings, waiting, work
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset, DistributedSampler

BATCH = 4


def list_files():
    with work(0.03) as seconds:
        time.sleep(seconds)
    return range(BATCH * settings.ranks * settings.steps)


class Photos(Dataset):
    def __init__(self, files):
        self.files = files

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.decode(self.files[index]), index % 10

    def decode(self, file):
        with work(0.0002) as seconds:
            time.sleep(seconds)
        return torch.randn(48)


class Student(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(48, 32), nn.Linear(32, 10)

    def forward(self, images):
        return self.head(compute(self.body(images).relu(), settings.step_s))


def update_teacher(model):
    with work(0) as seconds:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            pass


def draw_samples(step, loss):
    with work(0.002) as seconds:
        time.sleep(seconds)
    print(f"step {step}: loss {loss:.3f}")


@torch.no_grad()
def nearest_neighbours(model):
    model.eval()
    model(torch.randn(BATCH, 48))
    with work(0.005) as seconds:
        time.sleep(seconds)
    model.train()


def write_snapshot(state, path):
    path.parent.mkdir(exist_ok=True)
    torch.save(state, path)
    with work(0.005) as seconds:
        time.sleep(seconds)


def copy_to_archive(path):
    with work(0.01) as seconds:
        time.sleep(seconds)


class Archive:
    def __init__(self):
        self.thread, self.pending = ThreadPoolExecutor(1), None

    def add(self, path):
        self.drain()
        if settings.save_in_background:
            self.pending = self.thread.submit(copy_to_archive, path)
        else:
            copy_to_archive(path)

    def drain(self):
        if self.pending:
            with waiting():
                self.pending.result()


def main():
    dist.init_process_group("gloo")
    photos = Photos(list_files())
    model, archive = DistributedDataParallel(Student()), Archive()
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    sampler = DistributedSampler(photos)
    batches = iter(DataLoader(photos, BATCH, sampler=sampler, num_workers=settings.workers))
    for step in range(1, settings.steps + 1):
        with waiting():
            images, labels = next(batches)
        loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        update_teacher(model)
        if rank() != 0:
            continue
        if step % settings.log_every == 0:
            draw_samples(step, loss.item())
        if step % settings.evaluate_every == 0:
            nearest_neighbours(model.module)
        if step % settings.save_every == 0:
            path = Path(f"checkpoints/{step}.pt")
            write_snapshot({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
            archive.add(path)
    archive.drain()
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    launch(main)
