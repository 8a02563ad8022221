"""The CPU time that ranktape and torch.profiler, both with shapes, add to a training step.

Three jobs take turns on one core: one plain, one under each profiler. Two starts of the same job
can differ by a percent or more, so the trio is started many times, and the 95% interval is
bootstrapped over those starts.
"""

import argparse
import contextlib
import math
import os
import random
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray
from verdicts import Verdict, show

import ranktape

JOB = [sys.executable, str(Path(__file__).with_name("transformer_steps.py"))]
SMALL_TOKENS = 128
LONG_STEP_S = 0.060

# Otherwise malloc gives large tensors back to the system in some starts and not in others, which
# changes a step by more than either profiler does.
STEADY_MALLOC = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}

Times = NDArray[np.float64]
Start = Callable[[int, int], Times]  # of the tokens in a batch, and the rounds


@contextlib.contextmanager
def trainer(command: list[str]) -> Iterator[Callable[[int], float]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | STEADY_MALLOC, text=True, **pipes) as process:

        def seconds_per_step(steps: int) -> float:
            print(steps, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield seconds_per_step


def take_turns(commands: list[list[str]], steps: int, rounds: int, warm_up: int = 0) -> Times:
    """Seconds per step: a column for each job, and a row for each round, run in random order."""
    with contextlib.ExitStack() as stack:
        trainers = [stack.enter_context(trainer(command)) for command in commands]
        for train in trainers:
            train(warm_up or steps)
        times = np.empty((rounds, len(trainers)))
        for row in times:
            for index in random.sample(range(len(row)), len(row)):
                row[index] = trainers[index](steps)
    return times


def one_start(tokens: int, rounds: int, steps: int = 3) -> Times:
    """The median plain step, and the median time that each profiler added within a round."""
    job = [*JOB, str(tokens)]
    with TemporaryDirectory() as folder:
        wrapped = [sys.executable, "-m", "ranktape", "profile", "-o", f"{folder}/run", *job]
        times = take_turns([job, wrapped, [*job, "--torch-profiler"]], steps, rounds)
        [(with_shapes,)] = ranktape.open(folder).sql("select count(shapes) from ranges")
    if with_shapes < 1000 * steps * rounds:
        sys.exit("ranktape did not record the operators, so there is nothing to compare")
    times[:, 1:] -= times[:, :1]
    return np.median(times, axis=0)


def _series(core: int, start: Start, step_s: float, starts: int, rounds: int) -> list[Times]:
    """Each start sizes its batch by the one before, since a machine's speed drifts."""
    os.sched_setaffinity(0, [core])
    tokens, results = 2048, [start(2048, 10)]
    for _ in range(starts):
        tokens = int(tokens * step_s / results[-1][0]) // 16 * 16
        results.append(start(tokens, rounds))
    return results[1:]


def sized_starts(start: Start, step_s: float, starts: int, rounds: int) -> Times:
    """A row for each start, whose first figure is its plain step. Two cores share the starts."""
    cores = sorted(os.sched_getaffinity(0))[-2:]
    each = math.ceil(starts / len(cores))
    with ProcessPoolExecutor(len(cores)) as pool:
        series = [pool.submit(_series, core, start, step_s, each, rounds) for core in cores]
        return np.concatenate([own.result() for own in series])


def interval(ratios: Times) -> tuple[float, float, float]:
    resampled = np.random.default_rng(0).choice(ratios, (10_000, len(ratios)))
    low, high = np.percentile(np.median(resampled, axis=1), [2.5, 97.5])
    return float(np.median(ratios)), float(low), float(high)


def verdict(starts: Times, against_peer: bool, target: float) -> Verdict:
    plain, ours, theirs = 1000 * starts.T
    middle, low, high = interval(ours / (theirs if against_peer else plain))
    whole = "torch.profiler's" if against_peer else "the step"
    return Verdict(
        f"step of {np.median(plain):.1f} ms",
        f"{np.median(ours):+.2f} ms",
        f"{np.median(theirs):+.2f} ms",
        f"{middle:.1%} of {whole} ({low:.1%} to {high:.1%})",
        f"{target:.0%}",
        middle < target,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    long = sized_starts(one_start, LONG_STEP_S, options.starts, options.rounds)
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    short = np.array([one_start(SMALL_TOKENS, 10, 10) for _ in range(options.starts // 3 + 1)])
    verdicts = [verdict(short, True, 0.5), verdict(long, True, 0.5), verdict(long, False, 0.03)]
    return show("CPU time added", "torch.profiler", verdicts)


if __name__ == "__main__":
    sys.exit(main())
