"""Trains while a timer's handler raises at random moments, and says how many were caught."""

import gc
import random
import signal
import sys

import quick_import  # noqa: F401
import torch


class Preempted(Exception):
    pass


def raiser(kind):
    def handler(*_):
        handled.append(kind)
        raise kind

    return handler


def collect_garbage():
    return [{"ids": [i, i + 1], "meta": {"n": [i]}} for i in range(500)]


def make_modules():
    """Each is new to the agent, and soon dead."""
    torch.nn.Sequential(torch.nn.Identity(), torch.nn.Identity())(values)


def communicate():
    group.allreduce([values]).wait()


values = torch.ones(2)
torch.distributed.init_process_group(
    "gloo", rank=0, world_size=1, store=torch.distributed.HashStore()
)
group = torch.distributed.group.WORLD
gc.set_threshold(20)
chance = random.Random(0)
KINDS = [KeyboardInterrupt, SystemExit, Preempted, RuntimeError, KeyError]
for work in (collect_garbage, make_modules, communicate):
    work()
    caught = 0
    for turn in range(int(sys.argv[1])):
        kind = KINDS[turn % len(KINDS)]
        handled = []
        signal.signal(signal.SIGALRM, raiser(kind))
        try:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 1e-3))
            while not handled:
                work()
                # This looks for signals. Python may miss one when another thread takes the GIL.
                signal.pthread_sigmask(signal.SIG_BLOCK, [])
        except kind:
            caught += 1
    print(work.__name__, caught)
