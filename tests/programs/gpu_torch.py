"""PyTorch jobs that use the simulated GPU through gpu_job.c, whose library they are given."""

import contextlib
import ctypes
import os
import sys
import time
import types

import quick_import  # noqa: F401
import torch
from gpu_actions import act


class Kineto:
    """Does with CUPTI what Kineto does in a CUDA build of PyTorch, which a CPU build leaves out."""

    def __init__(self, subscribes):
        torch.version.cuda = "13.0"
        self.must_subscribe = subscribes == "yes"  # Kineto did until 2026

    @contextlib.contextmanager
    def session(self, activity):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]):
            if self.must_subscribe:
                self.must_subscribe = False
                act("other_subscribe")
            act("other_start" if activity == "cuda" else "other_start_cpu")
            yield
            act("other_stop")


def sessions(subscribes, *parts):
    """Each part is a session of `cpu` or `cuda`, an `empty` one, or a script."""
    kineto = Kineto(subscribes)
    for part in parts:
        if part in ("cpu", "cuda", "empty"):
            with kineto.session(part):
                act("" if part == "empty" else "init launches during 20 sync")
        else:
            act(part)


def graph_after_session():
    """A CPU build has no graphs and no runtime, so these do what theirs would."""
    graph = torch.cuda.CUDAGraph
    graph.capture_begin, graph.capture_end = lambda: act("capture"), lambda: act("end_capture")
    torch._C._cudart = types.SimpleNamespace(
        cudaProfilerStart=lambda: act("profiler_start"),
        cudaProfilerStop=lambda: act("profiler_stop"),
    )
    sessions("yes", "init", "cuda", "launch outside 10 sync")
    torch._C._cudart.cudaProfilerStart()
    act("launch inside 10")
    graph.capture_begin()
    act("launch node 10 sleep 50")
    graph.capture_end()
    act("replay sync")
    torch._C._cudart.cudaProfilerStop()
    act("launch outside 10 sync")


def quick_exit():
    act("init launches k 10 sync")
    os._exit(3)


def collectives(nccl_path):
    """Each all-reduce also calls the real NCCL, whose kernel the simulated GPU runs."""
    nccl = ctypes.CDLL(nccl_path)
    communicator = ctypes.create_string_buffer(b"\x11" * (1 << 23))
    torch.distributed.init_process_group(
        "gloo", rank=0, world_size=1, store=torch.distributed.HashStore()
    )
    done = torch.distributed.barrier(async_op=True)

    def call_nccl(count):
        nccl.ncclAllReduce(None, None, ctypes.c_size_t(count), 7, 0, communicator, None)
        act("threads 1 driver_launch ncclDevKernel_AllReduce 3000000 join")

    def all_reduce(tensors, *_):
        call_nccl(tensors[0].numel())
        return tensors, done.boxed()

    kernels = torch.library.Library("c10d", "IMPL")
    kernels.impl("allreduce_", all_reduce, "CPU")
    act("init")
    for count in (10, 20):
        torch.distributed.all_reduce(torch.ones(count))
    call_nccl(30)
    act("sync")


class SlowToSave:
    def __init__(self, seconds):
        self.seconds = seconds

    def __reduce__(self):
        time.sleep(self.seconds)
        return int, ()


def long_wait(pause, seconds):
    """Rank 0 pauses in step 6. An all-reduce's kernel runs until both ranks are due in it."""
    torch.distributed.init_process_group("gloo")
    rank, model = torch.distributed.get_rank(), torch.nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    done = torch.distributed.barrier(async_op=True)
    due = torch.tensor(time.monotonic(), dtype=torch.float64)
    torch.distributed.broadcast(due, 0)
    due = due.item() + 0.1

    def all_reduce(tensors, *_):
        ns = max(int(1e9 * (due - time.monotonic())), 100_000)
        act(f"nccl ncclAllReduce 10 64 -1 driver_launch ncclDevKernel_AllReduce {ns} nccl_pop")
        return tensors, done.boxed()

    kernels = torch.library.Library("c10d", "IMPL")
    kernels.impl("allreduce_", all_reduce, "CPU")
    act("init poll")
    for step in range(12):
        model(torch.ones(4)).sum().backward()
        act("launch backward 10000000")
        due += 0.05 + float(seconds) * (step == 6)
        if (rank, step, pause) == (0, 6, "save"):
            torch.save(SlowToSave(float(seconds)), "checkpoint.pt")
        elif (rank, step) == (0, 6):
            time.sleep(float(seconds))
        torch.distributed.all_reduce(model.weight.grad)
        act("launches update 20")
        optimizer.step()
        act("item")


globals()[sys.argv[2]](*sys.argv[3:])
