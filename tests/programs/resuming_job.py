"""Saves after its fifth step, dies in its eighth, and resumes. Times are in tenths of a step.

The first step begins 20 after the process does, and the job dies at 95.
"""

import os
import signal
import sys
import time

import psutil
import torch

UNIT_S = float(sys.argv[1])


def wait_until(units):
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - BORN_S
    time.sleep(max(units * UNIT_S - age_s, 0))


BORN_S = psutil.Process().create_time() - psutil.boot_time()
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
first = torch.load("state.pt") if os.path.exists("state.pt") else 0
wait_until(20)
for step in range(first, 12):
    if step == 7 and not first:
        wait_until(95)
        os.kill(os.getpid(), signal.SIGKILL)
    model(torch.ones(4)).sum().backward()
    wait_until(20 + 10 * (step - first + 1))
    optimizer.step()
    if step == 4:
        torch.save(step + 1, "state.pt")
