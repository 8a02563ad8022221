"""Sleeps in place of an accelerator's work, so that many ranks fit on few cores."""

import time

import torch

# Every optimizer imports this. Here it is imported once, before the ranks are forked.
import torch._dynamo


class _Kernels(torch.autograd.Function):
    @staticmethod
    def forward(context, hidden, seconds):
        context.seconds = seconds
        time.sleep(seconds / 3)
        return hidden.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(context.seconds * 2 / 3)
        return gradient, None


def compute(hidden, seconds):
    """A third of `seconds` passes now, and the rest in the backward pass."""
    return _Kernels.apply(hidden, seconds)
