"""Trains a two-layer transformer on request: for each number on stdin, that many steps.

Answers with the CPU seconds that a step took. With --torch-profiler each batch of steps runs
inside torch.profiler, whose start and stop are then part of the time.
"""

import argparse
import contextlib
import sys
import threading
import time

import torch
from torch import nn

PROFILED = {
    "shapes": {"record_shapes": True},
    "memory": {"profile_memory": True, "with_stack": True},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokens", type=int)
    parser.add_argument("--torch-profiler", nargs="?", const="shapes", choices=list(PROFILED))
    options = parser.parse_args()
    torch.set_num_threads(1)
    # Any job with a GPU or a process group has threads. Without one, glibc would leave out its
    # locks in the plain job alone, and not under ranktape, which starts a thread.
    threading.Thread(target=threading.Event().wait, daemon=True).start()
    torch.manual_seed(0)
    layers = [nn.TransformerEncoderLayer(64, 4, 128, 0.0, batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(128, 64), *layers, nn.Linear(64, 128))
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(128, (options.tokens // 16, 16))

    for line in sys.stdin:
        began = time.process_time()
        with contextlib.ExitStack() as stack:
            if options.torch_profiler:
                stack.enter_context(torch.profiler.profile(**PROFILED[options.torch_profiler]))
            for _ in range(int(line)):
                optimizer.zero_grad()
                nn.functional.cross_entropy(
                    model(tokens).flatten(0, 1), tokens.flatten()
                ).backward()
                optimizer.step()
        print((time.process_time() - began) / int(line), flush=True)


if __name__ == "__main__":
    main()
