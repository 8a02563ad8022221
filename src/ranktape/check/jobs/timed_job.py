"""PyTorch training loops that time themselves. Each process prints a line of JSON.

Several start together, since importing PyTorch takes long, and then take turns on the GPU. A
process holds a shared lock while it starts, and an exclusive one for its turn.
"""

import contextlib
import ctypes
import fcntl
import importlib.util
import json
import os
import shutil
import statistics
import sys
import sysconfig
import time
from typing import Any, Callable, Dict, Iterator, List

TURNS = os.open(os.path.join(os.pardir, "turns.lock"), os.O_RDWR | os.O_CREAT, 0o600)
fcntl.flock(TURNS, fcntl.LOCK_SH)

torch: Any = __import__("torch")

VOCABULARY, WIDTH, LAYERS, LENGTH = 512, 256, 2, 64
LARGE_STEPS = 3  # in a round

Answer = Dict[str, Any]


@contextlib.contextmanager
def turn() -> Iterator[None]:
    fcntl.flock(TURNS, fcntl.LOCK_UN)
    time.sleep(0.05)  # lets a process that is waiting go first
    fcntl.flock(TURNS, fcntl.LOCK_EX)
    yield
    fcntl.flock(TURNS, fcntl.LOCK_UN)


class Transformer(torch.nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, dropout=0.0, batch_first=True)
            for _ in range(LAYERS)
        )
        self.head = torch.nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: Any, mask: Any) -> Any:
        hidden = self.embedding(tokens[:, :-1])
        for block in self.blocks:
            hidden = block(hidden, mask)
        logits = self.head(hidden).flatten(0, 1)
        return torch.nn.functional.cross_entropy(logits, tokens[:, 1:].flatten())


class Trainer:
    def __init__(self, wrap: Callable[[Any], Any] = lambda model: model) -> None:
        torch.manual_seed(0)
        self.model = wrap(Transformer().to("cuda"))
        self.mask = torch.full((LENGTH, LENGTH), float("-inf")).triu(1).to("cuda")
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)

    def step(self, tokens: Any, mark: Callable[[], None] = lambda: None) -> Any:
        """Launches a step and returns its loss. `mark` is called before and after each phase."""
        mark()
        loss = self.model(tokens, self.mask)
        mark()
        loss.backward()
        mark()
        self.optimizer.step()
        mark()
        self.optimizer.zero_grad()
        return loss


def random_tokens(batch: int) -> Any:
    return torch.randint(VOCABULARY, (batch, LENGTH + 1))


def ms_since(began: float) -> float:
    return 1e3 * (time.perf_counter() - began)


def can_compile() -> bool:
    """Triton builds its launchers as extensions of Python."""
    scheme = "posix_prefix"  # Debian's own scheme names a folder without the headers
    return bool(
        hasattr(torch, "compile")
        and importlib.util.find_spec("triton")
        and any(map(shutil.which, [os.environ["CC"]] if "CC" in os.environ else ["gcc", "clang"]))
        and os.path.exists(os.path.join(sysconfig.get_paths(scheme)["include"], "Python.h"))
        and torch.cuda.get_device_capability()[0] >= 7
    )


def describe() -> Answer:
    """Describes PyTorch, and finds a batch with which the transformer is GPU-bound."""
    answer = {"version": torch.__version__, "gpus": torch.cuda.device_count()}
    if not answer["gpus"]:
        return answer
    trainer, batch = Trainer(), 1
    memory_bytes = torch.cuda.get_device_properties(0).total_memory
    while True:
        tokens = random_tokens(batch).to("cuda")
        trainer.step(tokens).item()  # allocates
        began = time.perf_counter()
        loss = trainer.step(tokens)
        host_ms = ms_since(began)
        loss.item()
        step_ms = ms_since(began)
        # Several processes will hold such a step at once, and the next size takes twice as much.
        is_full = torch.cuda.max_memory_allocated() > memory_bytes / 12
        if step_ms >= max(50, 4 * host_ms) or is_full:
            return {**answer, "batch": batch, "step_ms": step_ms, "can_compile": can_compile()}
        batch *= 2


class SlowBatches:
    def __init__(self, count: int, batch: int, delay_ms: float) -> None:
        self._batches, self._delay_ms = [random_tokens(batch) for _ in range(count)], delay_ms

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Any:
        time.sleep(self._delay_ms / 1e3)
        return self._batches[index]


def timed_step(trainer: Trainer, batches: Iterator[Any]) -> Answer:
    events: List[Any] = []

    def mark() -> None:
        events.append(torch.cuda.Event(enable_timing=True))
        events[-1].record()

    start_ns, began = time.time_ns(), time.perf_counter()
    tokens = next(batches)
    times = {"start_ns": start_ns, "data_ms": ms_since(began)}
    trainer.step(tokens.to("cuda"), mark).item()
    for number, phase in enumerate(("forward", "backward", "optimizer")):
        times[f"{phase}_ms"] = events[number].elapsed_time(events[number + 1])
    return {**times, "step_ms": ms_since(began)}


def train(mode: str, steps: str, warm_up: str, batch: str, delays_ms: str, tool: str) -> Answer:
    """`delays_ms` lists the loader's time on each rank. All ranks use the first GPU.

    Without a tool it keeps the shared lock, so the job that uses torch.profiler runs after it.
    """
    delays = [float(it) for it in delays_ms.split(",")]
    rank = int(os.environ["RANK"]) if len(delays) > 1 else 0
    with contextlib.ExitStack() as stack:
        if tool == "profiler":
            fcntl.flock(TURNS, fcntl.LOCK_UN)
            if rank == 0:
                stack.enter_context(turn())
        if len(delays) > 1:
            torch.distributed.init_process_group("gloo")
            stack.callback(torch.distributed.destroy_process_group)
            trainer = Trainer(torch.nn.parallel.DistributedDataParallel)
        else:
            trainer = Trainer(torch.compile) if mode == "compiled" else Trainer()
        dataset = SlowBatches(int(steps), int(batch), delays[rank])
        batches = iter(torch.utils.data.DataLoader(dataset, batch_size=None))
        times = [timed_step(trainer, batches) for _ in range(int(warm_up))]
        with profiling("profiler-cuda" if tool == "profiler" else tool, f"trace-{rank}.json"):
            times += [timed_step(trainer, batches) for _ in range(int(warm_up), int(steps))]
    return {f"rank {rank}": times}


@contextlib.contextmanager
def profiling(tool: str, trace: str) -> Iterator[None]:
    """`profiler` records what ranktape does by default, and `profiler-cuda` only CUDA."""
    kinds = torch.profiler.ProfilerActivity
    if tool == "profiler":
        with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA], record_shapes=True):
            yield
    elif tool == "profiler-cuda":
        with torch.profiler.profile(activities=[kinds.CUDA]) as profiler:
            yield
        profiler.export_chrome_trace(trace)
    else:
        yield


def launch_bound_step() -> Callable[[], Any]:
    """A step whose kernels are so small that the GPU waits: the worst case for a tracer."""
    torch.manual_seed(0)
    layers = [it for _ in range(24) for it in (torch.nn.Linear(64, 64), torch.nn.ReLU())]
    model = torch.nn.Sequential(*layers).to("cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.randn(16, 64).to("cuda")

    def step() -> Any:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def timed_rounds(step: Callable[[], Any], rounds: int, steps: int) -> Answer:
    """Each round's median, and an interval that holds just these steps."""
    time.sleep(0.05)
    start_ns, rounds_ms = time.time_ns(), []
    for _ in range(rounds):
        with turn():
            times_ms = []
            for _ in range(steps):
                began = time.perf_counter()
                step().item()
                times_ms.append(ms_since(began))
        rounds_ms.append(statistics.median(times_ms))
    time.sleep(0.05)
    interval = {"start_ns": start_ns, "end_ns": time.time_ns()}
    return {**interval, "rounds_ms": rounds_ms, "steps": rounds * steps}


def timed(tool: str, rounds: str, steps: str, batch: str) -> Answer:
    """Times launch-bound steps, and then the transformer's unless `batch` is 0.

    Besides the profilers, `tool` may be `window`, which is opened and closed first, or `idle`.
    """
    step = launch_bound_step()
    if tool == "window":
        torch.cuda.profiler.start()
    for _ in range(10):
        step().item()
    if tool == "window":
        torch.cuda.profiler.stop()
    with profiling(tool, "trace.json"):
        answer: Answer = {"small": timed_rounds(step, int(rounds), int(steps))}
    if int(batch):
        with turn():
            trainer, tokens = Trainer(), random_tokens(int(batch)).to("cuda")
            for _ in range(2):
                trainer.step(tokens).item()
        answer["large"] = timed_rounds(lambda: trainer.step(tokens), int(rounds), LARGE_STEPS)
    if tool == "idle":
        buffers = ctypes.CDLL(os.environ["CUDA_INJECTION64_PATH"]).ranktape_idle_buffers
        buffers.restype = ctypes.c_uint64
        answer["idle_buffers"] = buffers()
    return answer


if __name__ == "__main__":
    # One write, so that two ranks' lines do not mix.
    os.write(1, (json.dumps(globals()[sys.argv[1]](*sys.argv[2:])) + "\n").encode())
