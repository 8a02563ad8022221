"""Trains for some steps with a pause in each, keeps 2 MiB from each, and is killed."""

import os
import signal
import sys
import time

import torch
from torch import nn


def remember(kept):
    kept.append(torch.ones(2 << 20, dtype=torch.uint8))


model = nn.Sequential(nn.Linear(256, 256), nn.BatchNorm1d(256), nn.Linear(256, 256))
optimizer, kept = torch.optim.Adam(model.parameters()), []
for _ in range(int(sys.argv[1])):
    optimizer.zero_grad()
    model(torch.ones(8, 256)).sum().backward()
    optimizer.step()
    remember(kept)
    time.sleep(float(sys.argv[2]))
os.kill(os.getpid(), signal.SIGKILL)
