"""What a job pays outside a window, and whether `stop` slows down as a recording grows."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pytorch_overhead import JOB, SMALL_TOKENS, interval, take_turns
from verdicts import Verdict, show

import ranktape

RANKTAPE = [sys.executable, "-m", "ranktape"]
RANGES = 10_000_000
WARM_UP_STEPS = 40  # in a job's first 32, memory is read at each phase
WAITING = {
    "--delay": ["--delay", "3600"],
    "-c nvtx": ["-c", "nvtx", "-p", "op_never"],
    "--steps": ["--steps", "1000000:1000001"],
}


def range_ns(program: str, flags: list[str]) -> float:
    with TemporaryDirectory() as folder:
        command = [*RANKTAPE, "profile", "-o", f"{folder}/run", "--finish-timeout", "0", *flags]
        done = subprocess.run([*command, program, str(RANGES)], capture_output=True, check=True)
    return float(done.stdout.split()[1])


def range_verdicts(program: str) -> list[Verdict]:
    modes = {"inside": [], **WAITING}
    rounds = [{name: range_ns(program, flags) for name, flags in modes.items()} for _ in range(5)]
    cost = {name: statistics.median(it[name] for it in rounds) for name in modes}
    inside = cost.pop("inside")
    return [
        Verdict(
            f"range, waiting for {name}",
            f"{ns:.1f} ns",
            f"{inside:.1f} ns inside",
            f"1/{inside / ns:.1f}",
            "1/5",
            ns < inside / 5,
        )
        for name, ns in cost.items()
    ]


def stop_s(program: str, count: int) -> float:
    with TemporaryDirectory() as folder:
        script = f"echo; read go; {program} {count}; read end"
        launch = [*RANKTAPE, "launch", "--finish-timeout", "0", "sh", "-c", script]
        quiet = {"env": os.environ | {"RANKTAPE_SESSIONS": folder}, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(
            launch, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **quiet
        ) as job:
            job.stdout.readline()
            subprocess.run([*RANKTAPE, "start", "-o", f"{folder}/run"], check=True, **quiet)
            os.write(job.stdin.fileno(), b"\n")
            job.stdout.readline()
            began = time.monotonic()
            subprocess.run([*RANKTAPE, "stop"], check=True, **quiet)
            took = time.monotonic() - began
            [(recorded,)] = ranktape.open(f"{folder}/run").sql("select count(*) from ranges")
    if recorded < count:
        sys.exit("the window did not record the ranges, so there is nothing to compare")
    return took


def stop_verdict(program: str) -> Verdict:
    pairs = [(stop_s(program, RANGES), stop_s(program, 10)) for _ in range(5)]
    many, few = np.median(pairs, axis=0)
    measure = "stop after 10 million ranges"
    peer = f"{few:.2f} s after ten"
    return Verdict(measure, f"{many:.2f} s", peer, f"{many / few:.2f}x", "1.1x", many < 1.1 * few)


def one_start(tokens: int, steps: int, rounds: int) -> list[float]:
    """The median plain step, and the median share that each way of waiting added to it."""
    job = [*JOB, str(tokens)]
    with TemporaryDirectory() as folder:
        wrapper = [*RANKTAPE, "profile", "--finish-timeout", "0", "-o", f"{folder}/run"]
        commands = [job, *([*wrapper, *WAITING[it], *job] for it in ("--delay", "--steps"))]
        times = take_turns(commands, steps, rounds, WARM_UP_STEPS)
    return [np.median(times[:, 0]), *np.median(times[:, 1:] / times[:, :1] - 1, axis=0)]


def step_verdicts(tokens: int, starts: int) -> list[Verdict]:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    plain, *added = np.array([one_start(tokens, 2, 30) for _ in range(starts)]).T
    step_ms, verdicts = 1000 * np.median(plain), []
    for name, shares in zip(("--delay", "--steps"), added, strict=True):
        middle, low, high = interval(shares)
        result = f"{middle:+.1%} ({low:+.1%} to {high:+.1%})"
        ours, peer = f"{step_ms * (1 + middle):.1f} ms", f"{step_ms:.1f} ms plain"
        verdicts += [Verdict(f"step, waiting for {name}", ours, peer, result, "1%", middle < 0.01)]
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=11, help="of the PyTorch jobs")
    parser.add_argument("--tokens", type=int, default=16 * SMALL_TOKENS, help="in a step's batch")
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        program, source = f"{folder}/ranges", Path(__file__).with_name("nested_ranges.c")
        include = str(files("nvidia.cu13") / "include")
        subprocess.run(
            ["cc", "-O2", "-isystem", include, source, "-o", program, "-ldl"], check=True
        )
        verdicts = [*range_verdicts(program), stop_verdict(program)]
    return show("Windows", "against", verdicts + step_verdicts(options.tokens, options.starts))


if __name__ == "__main__":
    sys.exit(main())
