"""Small PyTorch jobs, in the Python that has PyTorch. Each prints a line of JSON."""

import json
import os
import signal
import statistics
import sys
import threading
import time
from typing import Any, Callable, Dict

torch: Any = __import__("torch")

WARM_UP_STEPS = 10

Answer = Dict[str, Any]


def launch_bound_step(device: str) -> Callable[[], None]:
    """Its kernels are so small that the GPU waits for the host: the worst case for a tracer."""
    torch.manual_seed(0)
    layers = [it for _ in range(24) for it in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.randn(16, 64, device=device)

    def step() -> None:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()

    for _ in range(WARM_UP_STEPS):
        step()
    return step


def describe(device: str) -> Answer:
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return {"version": torch.__version__, "gpus": gpus}


def timed(device: str, steps: str) -> Answer:
    step, times = launch_bound_step(device), []
    for _ in range(int(steps)):
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
    return {"step_ms": 1e3 * statistics.median(times)}


def _repeat(step: Callable[[], None], steps: str) -> Answer:
    """The pauses keep other steps' kernels out of the interval, whatever the clocks' error."""
    time.sleep(0.1)
    start_ns = time.time_ns()
    time.sleep(0.1)
    for _ in range(int(steps)):
        step()
    time.sleep(0.1)
    return {"start_ns": start_ns, "end_ns": time.time_ns()}


def plain(device: str, steps: str) -> Answer:
    return _repeat(launch_bound_step(device), steps)


def profiled(device: str, steps: str) -> Answer:
    """The same steps inside torch.profiler, and then after it."""
    step = launch_bound_step(device)
    with torch.profiler.profile() as profiler:
        _repeat(step, steps)
    profiler.export_chrome_trace("trace.json")
    return _repeat(step, steps)


def nccl_hang(device: str, collectives: str, seconds: str) -> None:
    """Rank 1 never enters the last all-reduce."""
    rank = int(os.environ["RANK"])
    if device == "cuda":
        torch.cuda.set_device(rank)
    torch.distributed.init_process_group("nccl" if device == "cuda" else "gloo")
    values = torch.ones(1024, device=device)
    for _ in range(int(collectives)):
        torch.distributed.all_reduce(values)
    values.sum().item()
    threading.Timer(float(seconds) + rank, os.kill, (os.getpid(), signal.SIGKILL)).start()
    if rank == 0:
        torch.distributed.all_reduce(values)
        values.sum().item()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
