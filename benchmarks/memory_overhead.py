"""The CPU time that `--memory true` adds to a step, against `profile_memory=True` with stacks.

Four jobs take turns on one core: a plain one, one under ranktape, one with the flag too, and one
under torch.profiler. The 95% interval is bootstrapped over the starts.
"""

import argparse
import os
import sys
from tempfile import TemporaryDirectory

import numpy as np
from pytorch_overhead import JOB, SMALL_TOKENS, Times, interval, take_turns
from verdicts import Verdict, show

import ranktape

LARGE_TOKENS = 2048
STEPS = 5  # in a turn
TARGET = 1 / 3


def one_start(tokens: int, rounds: int) -> Times:
    """The median plain step, and the median time that each other job added within a round."""
    job = [*JOB, str(tokens)]
    with TemporaryDirectory() as folder:
        profile = [sys.executable, "-m", "ranktape", "profile", "--finish-timeout=0", "-o"]
        commands = [
            job,
            [*profile, f"{folder}/default", *job],
            [*profile, f"{folder}/memory", "--memory", "true", *job],
            [*job, "--torch-profiler", "memory"],
        ]
        times = take_turns(commands, STEPS, rounds)
        with ranktape.open(f"{folder}/memory") as run:
            [(with_lines,)] = run.sql("select count(line) from tensors")
    if with_lines < 100 * STEPS * rounds:
        sys.exit("ranktape did not record the tensors, so there is nothing to compare")
    times[:, 1:] -= times[:, :1]
    return np.median(times, axis=0)


def verdicts(starts: Times) -> list[Verdict]:
    plain, default, memory, theirs = 1000 * starts.T
    found = []
    for what, ours in (("the flag", memory - default), ("all of ranktape", memory)):
        middle, low, high = interval(ours / theirs)
        found.append(
            Verdict(
                f"{what}, step of {np.median(plain):.1f} ms",
                f"{np.median(ours):+.2f} ms",
                f"{np.median(theirs):+.2f} ms",
                f"{middle:.1%} ({low:.1%} to {high:.1%})",
                f"{TARGET:.0%}",
                middle < TARGET,
            )
        )
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=3)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    found = []
    for tokens in (SMALL_TOKENS, LARGE_TOKENS):
        found += verdicts(
            np.array([one_start(tokens, options.rounds) for _ in range(options.starts)])
        )
    return show("CPU time added", "torch.profiler", found)


if __name__ == "__main__":
    sys.exit(main())
