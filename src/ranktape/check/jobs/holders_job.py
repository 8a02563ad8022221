"""Trains a small transformer on a GPU, keeps a tensor in each step, and runs out of memory once."""

import contextlib
import json
import sys
from typing import Any, Dict, Iterable, List

torch: Any = __import__("torch")

STEPS = 12
LEAK_BYTES = 4 << 20
REFUSED_BYTES = 1 << 42
SNAPSHOT = "snapshot.pickle"


def bytes_of(tensors: Iterable[Any]) -> int:
    return sum(it.numel() * it.element_size() for it in tensors if it.is_cuda)


def leak(kept: List[Any]) -> int:
    kept.append(torch.empty(LEAK_BYTES, dtype=torch.uint8, device="cuda"))
    return sys._getframe().f_lineno - 1


def train(beside: str) -> Dict[str, Any]:
    """`beside` is `history` for the job's own memory history and profiler, or else `nothing`."""
    if not torch.version.cuda:
        return {"has_allocator": False}
    if beside == "history":
        torch.cuda.memory._record_memory_history()
    torch.manual_seed(0)
    nn = torch.nn
    layers = [nn.TransformerEncoderLayer(512, 8, 2048, 0.0, batch_first=True) for _ in range(4)]
    model = nn.Sequential(nn.Embedding(1024, 512), *layers, nn.Linear(512, 1024)).to("cuda")
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(1024, (16, 256)).to("cuda")
    kept: List[Any] = []
    profiled_events = 0
    for step in range(STEPS):
        profiler = contextlib.nullcontext()
        if beside == "history" and step == 2:
            activities = [torch.profiler.ProfilerActivity.CPU]
            profiler = torch.profiler.profile(activities=activities, profile_memory=True)
        with profiler as profile:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
            optimizer.step()
            line = leak(kept)
        if profile:
            profiled_events = sum(event.name == "[memory]" for event in profile.events())
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        torch.empty(REFUSED_BYTES, dtype=torch.uint8, device="cuda")
    if beside == "history":
        torch.cuda.memory._dump_snapshot(SNAPSHOT)
    stats = torch.cuda.memory_stats()
    return {
        "has_allocator": True,
        "requested_peak": stats["requested_bytes.all.peak"],
        "requested_end": stats["requested_bytes.all.current"],
        "allocated_peak": torch.cuda.max_memory_allocated(),
        "held": {
            "parameters": bytes_of(model.parameters()),
            "gradients": bytes_of(it.grad for it in model.parameters()),
            "optimizer": bytes_of(it for own in optimizer.state.values() for it in own.values()),
        },
        "leak": {"where": f"leak (holders_job.py:{line})", "bytes_per_step": LEAK_BYTES},
        "refused_bytes": REFUSED_BYTES,
        "profiled_events": profiled_events,
    }


if __name__ == "__main__":
    print(json.dumps(train(sys.argv[1])), flush=True)
