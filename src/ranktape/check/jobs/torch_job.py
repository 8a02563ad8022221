"""Small PyTorch jobs whose kernels are known in advance. Each prints a line of JSON."""

import json
import os
import signal
import sys
import threading
import time
from typing import Any, Callable, Dict, List

torch: Any = __import__("torch")

WORKERS = 2
BATCHES = 4  # in an epoch

Answer = Dict[str, Any]


def interval_of(work: Callable[[], None]) -> List[int]:
    """The pauses keep other kernels out of the interval, whatever the clocks' error."""
    torch.cuda.synchronize()
    time.sleep(0.05)
    start_ns = time.time_ns()
    time.sleep(0.05)
    work()
    torch.cuda.synchronize()
    time.sleep(0.05)
    return [start_ns, time.time_ns()]


def additions(kernels: int) -> Callable[[], None]:
    values = torch.zeros(1024).to("cuda")

    def work() -> None:
        for _ in range(kernels):
            values.add_(values)

    return work


def profiled(order: str, kernels: str) -> Answer:
    """`order` is that of torch.profiler's two sessions, such as cpu-cuda."""
    work, kinds = additions(int(kernels)), torch.profiler.ProfilerActivity
    intervals = [interval_of(work)]
    for session in order.split("-"):
        activities = [kinds.CPU, kinds.CUDA] if session == "cuda" else [kinds.CPU]
        with torch.profiler.profile(activities=activities) as profiler:
            interval_of(work)
        profiler.export_chrome_trace(f"trace-{session}.json")
        intervals.append(interval_of(work))
    return {"intervals": intervals}


def proton(kernels: str) -> Answer:
    profiler = __import__("triton.profiler").profiler
    work = additions(int(kernels))
    before = interval_of(work)
    profiler.start("proton", backend="cupti")
    with profiler.scope("work"):
        interval_of(work)
    profiler.finalize()
    return {"intervals": [before, interval_of(work)]}


def loader_forks(epochs: str) -> Answer:
    """Each epoch forks its workers anew, and each batch makes one kernel."""
    total = torch.zeros(1).to("cuda")
    loader = torch.utils.data.DataLoader(
        [torch.ones(1)] * BATCHES,
        batch_size=None,
        num_workers=WORKERS,
        multiprocessing_context="fork",
        timeout=20,
    )

    def work() -> None:
        for _ in range(int(epochs)):
            for batch in loader:
                total.add_(batch.to("cuda"))

    return {
        "interval": interval_of(work),
        "sum": total.item(),
        "batches": int(epochs) * BATCHES,
        "forks": int(epochs) * WORKERS,
    }


def products() -> Answer:
    """PyTorch gives the first to cuBLAS, and the second, with its bias, to cuBLASLt."""
    matrix, bias = torch.ones(64, 64).to("cuda"), torch.ones(64).to("cuda")
    torch.mm(matrix, matrix)
    torch.nn.functional.linear(matrix, matrix, bias)
    torch.cuda.synchronize()
    return {}


def nccl_hang(collectives: str, seconds: str) -> Answer:
    """Rank 1 never enters the last all-reduce."""
    rank = int(os.environ["RANK"])
    if torch.cuda.device_count() > 1:
        torch.cuda.set_device(rank)
    else:
        # NCCL refuses two ranks on one GPU, unless it takes them to be on two hosts.
        os.environ.update(NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1")
    torch.distributed.init_process_group("nccl")
    values = torch.ones(1024).to("cuda")
    for _ in range(int(collectives)):
        torch.distributed.all_reduce(values)
    values.sum().item()
    threading.Timer(float(seconds) + rank, os.kill, (os.getpid(), signal.SIGKILL)).start()
    if rank == 0:
        torch.distributed.all_reduce(values)
        values.sum().item()
    return {}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
