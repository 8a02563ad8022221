"""A DDP job on CPUs whose ranks each have a network namespace and a host name. That needs root.

The namespaces meet at a bridge that has no route out, and go with the job. Rank 0 writes the time
of each step's end to `step-ends.json`. With RANK set, it is that one rank, in the namespaces given.
"""

import argparse
import ctypes
import gc
import importlib
import json
import multiprocessing
import multiprocessing.connection
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

CLONE_NEWUTS, CLONE_NEWNET = 0x04000000, 0x40000000
WIDTH = 512  # a layer has a megabyte

libc = ctypes.CDLL(None, use_errno=True)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--ranks", type=int, default=4)
    add("--steps", type=int, default=30)
    add("--step-ms", type=float, default=40, help="of compute, for which the model sleeps")
    add("--megabytes", type=int, default=2, help="of gradients")
    add("--line-mbit", type=float, help="the rate of every link; else they are as fast as the CPU")
    add("--rank", type=int, default=1, help="the one that has the fault")
    add("--mbit", type=float, help="the rate to which what it sends is limited")
    add("--late-ms", type=float, default=0, help="its delay in each step")
    add("--since", type=int, default=0, help="the fault's first step")
    add("--congestion", choices=("reno", "cubic", "bbr"), help="TCP's algorithm")
    add("--until", type=int, default=10**9)
    return parser.parse_args()


def checked(result: int) -> None:
    if result:
        sys.exit(f"cannot make or enter a namespace: {os.strerror(ctypes.get_errno())}. Be root.")


def ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def limit(mbit: float | None) -> None:
    queue = f"tbf rate {mbit}mbit burst 64kb latency 50ms" if mbit else "pfifo"
    subprocess.run(f"tc qdisc replace dev eth0 root {queue}".split(), check=True)


def train(options: argparse.Namespace, rank: int) -> None:
    import torch
    import torch.distributed as dist

    os.environ.update(RANK=str(rank))
    dist.init_process_group("gloo")
    layers = [torch.nn.Linear(WIDTH, WIDTH) for _ in range(options.megabytes)]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    model.module.register_forward_pre_hook(lambda *_: time.sleep(options.step_ms / 1e3))
    optimizer, ends = torch.optim.SGD(model.parameters(), lr=1e-6), []
    for step in range(options.steps):
        if rank == options.rank and options.mbit and step in (options.since, options.until):
            limit(options.mbit if step == options.since else options.line_mbit)
        if rank == options.rank and options.since <= step < options.until:
            time.sleep(options.late_ms / 1e3)
        model(torch.ones(2, WIDTH)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        ends.append(time.time())
    if rank == 0:
        Path("step-ends.json").write_text(json.dumps(ends))
    del model  # if it outlives the group, PyTorch can deadlock while it ends gloo's threads
    dist.destroy_process_group()


def main() -> int:
    options = parse()
    if "RANK" in os.environ:
        train(options, int(os.environ["RANK"]))
        return 0
    checked(libc.unshare(CLONE_NEWNET))
    hub = os.open("/proc/self/ns/net", os.O_RDONLY)
    ip("link add hub type bridge", "link set hub up")
    gc.disable()
    importlib.import_module("torch._dynamo")  # once, or each rank's optimizer would
    gc.freeze()
    gc.enable()
    os.environ.update(MASTER_ADDR="10.77.0.1", MASTER_PORT="29500", GLOO_SOCKET_IFNAME="eth0")
    os.environ.update(WORLD_SIZE=str(options.ranks))
    ranks = []
    for rank in range(options.ranks):
        checked(libc.unshare(CLONE_NEWNET | CLONE_NEWUTS))
        socket.sethostname(f"node{rank}")
        ip(
            f"link add eth0 type veth peer name port{rank} netns /proc/{os.getpid()}/fd/{hub}",
            f"address add 10.77.0.{rank + 1}/24 dev eth0",
            "link set eth0 up",
            "link set lo up",
        )
        if options.congestion:
            ip(f"route change 10.77.0.0/24 dev eth0 congctl {options.congestion}")
        if options.line_mbit:
            limit(options.line_mbit)
        own = os.open("/proc/self/ns/net", os.O_RDONLY)
        checked(libc.setns(hub, CLONE_NEWNET))
        ip(f"link set port{rank} master hub up")
        checked(libc.setns(own, CLONE_NEWNET))
        ranks.append(
            multiprocessing.get_context("fork").Process(target=train, args=(options, rank))
        )
        ranks[-1].start()
    while (alive := multiprocessing.active_children()) and not any(own.exitcode for own in ranks):
        multiprocessing.connection.wait([own.sentinel for own in alive])
    for process in ranks:
        process.terminate()
        process.join()
    return any(process.exitcode for process in ranks)


if __name__ == "__main__":
    sys.exit(main())
