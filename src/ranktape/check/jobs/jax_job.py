"""A JAX training loop, in the Python that has JAX. It prints a line of JSON."""

import glob
import json
import sys
import time
from typing import Any, Callable, Dict, List

jax: Any = __import__("jax")

WIDTH, LAYERS = 256, 3

Answer = Dict[str, Any]


def training(steps: int) -> Callable[[], List[int]]:
    """A function that makes the steps, and returns an interval that holds just their kernels."""

    def loss(weights: Any, batch: Any) -> Any:
        for layer in weights:
            batch = jax.numpy.tanh(batch @ layer)
        return (batch**2).mean()

    def update(weights: Any, batch: Any) -> Any:
        gradients = jax.grad(loss)(weights, batch)
        return [layer - 0.01 * gradients[number] for number, layer in enumerate(weights)]

    step, batch = jax.jit(update), jax.numpy.ones((WIDTH, WIDTH))
    weights = [batch / WIDTH] * LAYERS

    def run() -> List[int]:
        nonlocal weights
        start_ns = time.time_ns()
        time.sleep(0.05)
        for _ in range(steps):
            weights = step(weights, batch)
        jax.block_until_ready(weights)
        time.sleep(0.05)
        end_ns = time.time_ns()
        time.sleep(0.05)
        return [start_ns, end_ns]

    run()  # compiles and tunes
    return run


def train(steps: str) -> Answer:
    return {"version": jax.__version__, "interval": training(int(steps))()}


def profiled(steps: str) -> Answer:
    run = training(int(steps))
    before = run()
    with jax.profiler.trace("trace"):
        run()
    after = run()
    [path] = glob.glob("trace/plugins/profile/*/*.xplane.pb")
    profile = jax.profiler.ProfileData.from_file(path)
    gpu_events = sum(
        len(list(line.events))
        for plane in profile.planes
        if plane.name.startswith("/device:GPU")
        for line in plane.lines
        if line.name.startswith("Stream")
    )
    return {"intervals": [before, after], "gpu_events": gpu_events}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])), flush=True)
