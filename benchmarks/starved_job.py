"""A gloo job that computes on two cores, in which some ranks lack a core or are slow otherwise.

It knows nothing of ranktape. Rank r has core r % 2 to itself, as far as there are two ranks.
"""

import argparse
import gc
import os
import time
from pathlib import Path

import torch
import torch._dynamo  # an optimizer's first step would import it again in every rank
import torch.distributed as dist
from forking import fork_ranks
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

WIDTH, ROWS, SAMPLE_S, MIN_STEPS = 128, 256, 0.002, 10


def work(seconds: float) -> None:
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


class Samples(Dataset[Tensor]):
    def __len__(self) -> int:
        return 10**6

    def __getitem__(self, index: int) -> Tensor:
        work(SAMPLE_S)
        return torch.tensor(index / 1e6)


class Model(nn.Module):
    def __init__(self, options: argparse.Namespace, is_slow: bool) -> None:
        super().__init__()
        self.linear, self.options, self.is_slow = nn.Linear(WIDTH, WIDTH), options, is_slow

    def forward(self, sample: Tensor) -> Tensor:
        if self.is_slow:
            time.sleep(self.options.sleep_ms / 1e3)
            work(self.options.work_ms / 1e3)
        x = sample.expand(ROWS, WIDTH).clone()
        for _ in range(self.options.layers):
            x = self.linear(x).tanh()
        return x


def run_rank(rank: int, options: argparse.Namespace, folder: str) -> None:
    is_slow, cores = rank == options.slow_rank, sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cores if options.unpinned else [cores[rank % 2]])
    torch.set_num_threads(options.threads if is_slow else 1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=options.ranks)
    model = nn.parallel.DistributedDataParallel(Model(options, is_slow))
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    workers = options.workers if is_slow else 0
    # The workers never catch up with so deep a queue, as with a dataset that they must decode.
    loader = DataLoader(Samples(), None, num_workers=workers, prefetch_factor=workers * 200 or None)
    if is_slow and options.cgroup:
        (options.cgroup / "cgroup.procs").write_text(str(os.getpid()))
    if options.ready:
        options.ready.touch()
    began, goes_on = time.monotonic(), torch.ones(1)
    for step, sample in enumerate(loader):
        optimizer.zero_grad()
        model(sample).square().mean().backward()
        optimizer.step()
        goes_on[0] = step < MIN_STEPS or time.monotonic() < began + options.seconds
        dist.broadcast(goes_on, 0)
        if not goes_on:
            break
    del model  # if it outlives the group, PyTorch can deadlock while it ends gloo's threads
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ranks", type=int, default=2)
    add("--seconds", type=float, default=2.5)
    add("--layers", type=int, default=40)
    add("--unpinned", action="store_true", help="every rank may use both cores")
    add("--ready", type=Path, help="is made just before the first step")
    add("--slow-rank", type=int, help="the rank that the rest are for")
    add("--threads", type=int, default=1)
    add("--workers", type=int, default=0)
    add("--cgroup", type=Path, help="it joins this one")
    add("--sleep-ms", type=float, default=0, help="in each forward pass")
    add("--work-ms", type=float, default=0, help="likewise, on a core")
    options = parser.parse_args()
    gc.freeze()
    raise SystemExit(fork_ranks(run_rank, options))


if __name__ == "__main__":
    main()
