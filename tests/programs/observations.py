"""Jobs that print what they can see of their own process, which ranktape must not change."""

import copy
import gc
import inspect
import io
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import torch

warnings.simplefilter("always")


def save_inside_a_script(x: torch.Tensor):
    torch.save(x, "x.pt")
    return x


def wrapped_functions():
    loader = torch.utils.data.DataLoader
    for it in (torch.save, os._exit, os.fork, torch.autograd.backward, loader.__iter__):
        print(it.__module__, it.__qualname__, inspect.signature(it), it.__doc__, pickle.dumps(it))
    print(torch.save is torch.serialization.save, subprocess.Popen.wait.__qualname__)
    print(torch.jit.script(save_inside_a_script).code)
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())
    model(torch.ones(2))
    print(torch.jit.script(model).code, torch.fx.symbolic_trace(model).code)
    print(sorted(vars(copy.deepcopy(model))), len(pickle.dumps(model)) // 64)


def complain(*_):
    """At every level up to the job's own line, and one more."""
    for level in range(1, 9):
        warnings.warn(f"level {level}", stacklevel=level)
    if sys.version_info >= (3, 11):
        logging.warning("level 5", stacklevel=5)


class Noisy(torch.nn.Module):
    def forward(self, x):
        complain()
        return x

    def __reduce__(self):
        complain()
        return int, ()

    def __len__(self):
        return 1

    def __getitem__(self, index):
        complain()
        return index


def stack_levels():
    logging.basicConfig(format="%(filename)s:%(lineno)d %(message)s")
    x = torch.ones(1, requires_grad=True)
    x.register_hook(complain)
    Noisy()(x).backward()
    torch.save(Noisy(), io.BytesIO())
    list(torch.utils.data.DataLoader(Noisy()))


def forks():
    """From Python 3.12 a fork warns of other threads."""

    def fork(label):
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            if not (child := os.fork()):
                os._exit(7)
        print(label, [(it.category, it.filename) for it in seen], os.waitpid(child, 0)[1])

    print(warnings.filters)
    for _ in range(20):
        fork("alone")
    stop = threading.Event()
    thread = threading.Thread(target=stop.wait)
    thread.start()
    fork("with a thread")
    stop.set()
    thread.join()


def signal_state():
    status = Path("/proc/self/status").read_text().splitlines()
    # glibc takes signal 33 for itself once a process has a second thread.
    for name, bits in (
        it.split() for it in status if it.startswith(("SigBlk", "SigIgn", "SigCgt"))
    ):
        print(name, hex(int(bits, 16) & ~(3 << 31)))
    print([str(signal.getsignal(it)) for it in sorted(signal.valid_signals())])
    print(threading.enumerate()[1:], sys.unraisablehook, sys.gettrace(), gc.get_threshold())
    subprocess.run(["grep", "^Sig[BI]", "/proc/self/status"], check=True)


class Watcher(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        print(torch.overrides.resolve_name(function) or function.__name__)
        return function(*args, **(kwargs or {}))


def function_mode():
    distributed = torch.distributed
    distributed.init_process_group("gloo", rank=0, world_size=1, store=distributed.HashStore())
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with Watcher():
        for batch in torch.utils.data.DataLoader(torch.ones(2, 2)):
            model(batch).sum().backward()
            optimizer.step()
            distributed.all_reduce(batch)
            distributed.group.WORLD.allreduce([batch]).wait()
            distributed.barrier()
        torch.save(model.state_dict(), io.BytesIO())
    del model
    distributed.destroy_process_group()


def training():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout())
    optimizer = torch.optim.Adam(model.parameters())
    for batch in torch.utils.data.DataLoader(torch.randn(8, 4), 2, shuffle=True, num_workers=1):
        model(batch).sum().backward()
        optimizer.step()
    print(model[0].weight.tolist(), torch.rand(1).item())


def late_exit():
    """Objects that die with the interpreter still call what the agent wraps."""

    class Last:
        def __del__(self):
            print(self.child.wait())

    sys.modules[__name__].last = Last()
    sys.modules[__name__].last.child = subprocess.Popen(["sh", "-c", "exit 4"])
    time.sleep(0.1)


for name in sys.argv[1:]:
    print("==", name, flush=True)
    globals()[name]()
    sys.stdout.flush()
sys.exit(3)
