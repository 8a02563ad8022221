"""Uses PyTorch's allocator in each way that a wrapper could break, and prints its weights."""

import atexit
import contextlib
import hashlib
import os
import sys
import threading
import warnings

# PyTorch itself aborts if a thread is inside it as Python finalises. Being first, this runs last.
has_ended = threading.Event()
atexit.register(lambda: (has_ended.set(), churner.join()))

import torch  # noqa: E402
from torch import nn  # noqa: E402

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(4, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 30 * 30, 2))
sparse = nn.Embedding(8, 2, sparse=True)
optimizer = torch.optim.SGD([*model.parameters(), *sparse.parameters()], 0.01, momentum=0.9)
forward = torch.compile(model, backend="aot_eager", fullgraph=True) if sys.argv[1:] else model
images = torch.randn(32, 4, 32, 32).share_memory_()


def churn():
    """It is still allocating at each fork, and when Python exits."""
    while not has_ended.wait(0.0001):
        torch.empty(64, dtype=torch.uint8).numpy()


with torch.profiler.profile(profile_memory=True) as profiler:
    torch.ones(1000)
print(any(event.cpu_memory_usage == 4000 for event in profiler.events()))

churner = threading.Thread(target=churn, daemon=True)
churner.start()
with warnings.catch_warnings(record=True) as caught:
    warnings.filterwarnings("ignore", ".*(fork|worker processes)")
    for _ in range(2):
        for batch in torch.utils.data.DataLoader(images, 8, num_workers=2):
            optimizer.zero_grad()
            (forward(batch) + sparse(torch.arange(8))).square().mean().backward()
            optimizer.step()
    for _ in range(10):
        if not (child := os.fork()):
            os._exit(int(torch.ones(100).sum()) - 100)
        assert os.waitpid(child, 0)[1] == 0
print([str(warning.message) for warning in caught])

with contextlib.suppress(RuntimeError):
    torch.empty(1 << 60, dtype=torch.uint8)
if torch.backends.mkldnn.is_available():  # it uses `raw_allocate`
    print(torch.ones(4, 4).to_mkldnn().relu().to_dense().sum())
if hasattr(torch.utils, "swap_tensors"):
    torch.utils.swap_tensors(model[0].bias, nn.Parameter(torch.ones(16)))
model.share_memory()
torch.empty(10).resize_(1000)
print(
    hashlib.sha256(b"".join(it.detach().numpy().tobytes() for it in model.parameters())).hexdigest()
)
