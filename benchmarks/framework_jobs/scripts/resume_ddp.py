"""Trains with DDP under torchrun, from the last checkpoint if there is one."""

# ruff: noqa: E402
import time
from pathlib import Path

from job import launch, note, rank, settings, work


def mount_scratch():
    with work(0.02) as seconds:
        time.sleep(seconds)


mount_scratch()

import torch
import torch.distributed as dist
from device import compute
from torch import nn
from torch.nn.parallel import DistributedDataParallel

LATEST = Path("checkpoints/latest.pt")


def fetch_statistics():
    with work(0.02) as seconds:
        time.sleep(seconds)
    return torch.ones(32)


class Encoder(nn.Linear):
    def forward(self, frames):
        hidden = compute(super().forward(frames), settings.step_s)
        with work(0.001) as seconds:
            time.sleep(seconds)
        return hidden


def save(model, optimizer, step):
    LATEST.parent.mkdir(exist_ok=True)
    partial = LATEST.with_suffix(".partial")
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
    torch.save(state, partial)
    partial.replace(LATEST)


def restore(model, optimizer):
    if not LATEST.exists():
        return 0
    state = torch.load(LATEST)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return state["step"]


def main():
    dist.init_process_group("gloo")
    scale = fetch_statistics()
    model = DistributedDataParallel(nn.Sequential(Encoder(32, 16), nn.GELU(), nn.Linear(16, 32)))
    optimizer = getattr(torch.optim, settings.optimizer)(model.parameters(), 1e-3)
    for step in range(restore(model, optimizer) + 1, settings.steps + 1):
        note("step_begin")
        frames = torch.randn(8, 32) * scale
        loss = nn.functional.mse_loss(model(frames), frames)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        note("step_end", step=step)
        if rank() == 0 and step % settings.log_every == 0:
            print(f"step {step}: loss {loss.item():.3f}")
        if rank() == 0 and step % settings.save_every == 0:
            save(model, optimizer, step)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    launch(main)
