"""PyTorch loops that run out of GPU memory in known ways. Each prints a line of JSON first."""

import json
import sys
from typing import Any, Callable, List

torch: Any = __import__("torch")

MIB = 1 << 20
LIMIT = 2048 * MIB  # so that the GPU need not be filled, nor be free of others
LEAK = 64 * MIB  # in a step

kept: List[Any] = []


def take(size: int) -> Any:
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def train(steps: int, between: Callable[[int], object]) -> None:
    model = torch.nn.Linear(64, 64).to("cuda")
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.01), torch.ones(8, 64).to("cuda")
    for step in range(steps):
        model(batch).sum().backward()
        between(step)
        optimizer.step()
        optimizer.zero_grad()


def leak(_step: int) -> None:
    kept.append(take(LEAK))


def fragment(step: int) -> None:
    """Leaves a small tensor in each of many large blocks."""
    if step == 5:
        for _ in range(12):
            take(128 * MIB)
            kept.extend([take(16 * MIB), take(112 * MIB)])
        del kept[1::2]
        take(1024 * MIB)


def catch(step: int) -> None:
    if step == 5:
        try:
            take(2 * LIMIT)
        except RuntimeError:
            print(json.dumps({"caught": True}))


if __name__ == "__main__":
    torch.ones(1).to("cuda")
    has_allocator = bool(torch.cuda.memory_stats())
    print(json.dumps({"has_allocator": has_allocator, "leak": LEAK, "limit": LIMIT}), flush=True)
    if has_allocator:
        whole = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(LIMIT / whole)
        train(60, globals()[sys.argv[1]])
