"""A PyTorch job whose CUDA calls and GPU work are those of a capture, at the capture's pace.

Each range of the script is run as the real thing, such as a loader's `next` or an all-reduce, and
what the capture did within that range is played inside it.
"""

import ctypes
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import quick_import  # noqa: F401
import torch
import torch.distributed as dist
from torch.autograd import Variable

player = ctypes.CDLL(os.environ["PLAYER"])
player.play.restype = ctypes.c_char_p
rank, world_size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def play():
    while name := player.play():
        action, *arguments = name.decode().split()
        getattr(job, action)(*map(int, arguments))


class Batches(torch.utils.data.IterableDataset):
    def __iter__(self):
        for number in itertools.count():
            play()
            yield number


class Layers(torch.autograd.Function):
    @staticmethod
    def forward(_context, weight):
        play()
        return weight.clone()

    @staticmethod
    def backward(_context, gradient):
        play()
        return gradient


class DeviceThread:
    """Autograd runs a GPU's backward pass on a thread of its own, while the caller waits."""

    def __init__(self, engine):
        self.engine, self.thread = engine, ThreadPoolExecutor(1)

    def run_backward(self, *arguments, **options):
        return self.thread.submit(self.engine.run_backward, *arguments, **options).result()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self):
        return Layers.apply(self.weight)


class Optimizer(torch.optim.Optimizer):
    def step(self):
        play()


class Job:
    def __init__(self):
        self.model = Model()
        self.update = Optimizer(self.model.parameters(), {})
        self.batches = None

    def data(self):
        if self.batches is None:
            self.batches = iter(torch.utils.data.DataLoader(Batches(), batch_size=None))
        next(self.batches)

    def forward(self):
        self.loss = self.model()

    def backward(self):
        self.loss.backward()

    def optimizer(self):
        self.update.step()

    def evaluation(self):
        with torch.no_grad():
            self.model.eval()()

    def all_reduce(self, size):
        dist.all_reduce(torch.empty(size, dtype=torch.uint8))

    def broadcast(self, size):
        dist.broadcast(torch.empty(size, dtype=torch.uint8), 0)


def replace_gloo(done):
    """From here on a collective is NCCL's call, within which the capture launches its kernel."""
    kernels = torch.library.Library("c10d", "IMPL")
    for operator, function in (("allreduce_", b"ncclAllReduce"), ("broadcast_", b"ncclBroadcast")):

        def call(tensors, *_, function=function):
            player.enter_nccl(function, ctypes.c_int64(tensors[0].nbytes))
            play()
            player.leave_nccl()
            return tensors, done.boxed()

        kernels.impl(operator, call, "CPU")
    return kernels


job = Job()
Variable._execution_engine = DeviceThread(Variable._execution_engine)
os.environ["CUDA_VISIBLE_DEVICES"] = str(rank)
origin_ns = torch.tensor(time.monotonic_ns() + 500_000_000)
if world_size > 1:
    dist.init_process_group("gloo")
    # The ranks keep in step by starting at one time, when the last of them is ready.
    agreed = dist.all_reduce(origin_ns, dist.ReduceOp.MAX, async_op=True)
    agreed.wait()
    kernels = replace_gloo(agreed)
player.start(b"script.tsv", rank, world_size, ctypes.c_uint64(origin_ns.item()))
play()
