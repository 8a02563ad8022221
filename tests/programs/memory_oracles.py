"""Trains a GPT-2 of Transformers for a step under torch.profiler, or under MemTracker."""

import json
import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel


def build():
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=2048, n_embd=128, n_layer=4, n_head=4, n_positions=128)
    model = GPT2LMHeadModel(config)
    return model, torch.optim.AdamW(model.parameters()), torch.randint(2048, (4, 128))


def step(model, optimizer, tokens):
    model(tokens, labels=tokens, use_cache=False).loss.backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)


if sys.argv[1] == "profiler":
    with torch.profiler.profile(profile_memory=True) as profiler:
        parts = build()
        for _ in range(3):
            step(*parts)
    profiler.export_chrome_trace("trace.json")
else:
    from torch.distributed._tools.mem_tracker import MemTracker

    model, optimizer, tokens = parts = build()
    tracker = MemTracker()
    tracker.track_external(model, optimizer, tokens)
    with tracker:
        for _ in range(3):
            step(*parts)
            tracker.reset_mod_stats()
    [peak] = tracker.get_tracker_snapshot("peak").values()
    print(json.dumps({getattr(kind, "value", kind): size for kind, size in peak.items()}))
