"""The CPU time that `monitor` adds to a 30 ms step, with that of its own processes.

The method is pytorch_overhead.py's. Here one rank bears all of a wrapper's processes, which on a
node of eight ranks would be shared.
"""

import argparse
import contextlib
import random
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from pytorch_overhead import JOB, Times, interval, sized_starts, trainer
from verdicts import Verdict, show

from ranktape.analysis.history.history import History
from ranktape.runformat.part import list_parts

STEP_S, STEPS_IN_A_TURN = 0.030, 3
# Past the full steps at 10 and 100, and the monitor's start, which ends with its first baseline.
WARM_UP_S = 14


def own_cpu_s(run: Path) -> dict[int, float]:
    """Of each of ranktape's processes beside the job, all threads together."""
    [part] = list_parts(run)
    assert part.facts
    wrapper = psutil.Process(part.facts.pid).parent()
    used = {}
    for process in (wrapper, *wrapper.children(recursive=True)):
        if process.pid != part.facts.pid:
            with contextlib.suppress(OSError):
                files = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
                used[process.pid] = sum(int(file.read_text().split()[0]) for file in files) / 1e9
    return used


def one_start(tokens: int, rounds: int) -> Times:
    """The median plain step, the median time added to it, and the processes' share of a core."""
    job = [*JOB, str(tokens)]
    with TemporaryDirectory() as folder:
        run = Path(folder, "run.ranktape")
        monitor = [sys.executable, "-m", "ranktape", "monitor", "--finish-timeout=0", "-o", run]
        with trainer(job) as plain, trainer([*map(str, monitor), *job]) as monitored:
            plain(STEPS_IN_A_TURN), monitored(STEPS_IN_A_TURN)
            warm_at = time.monotonic() + WARM_UP_S
            while time.monotonic() < warm_at:
                plain(STEPS_IN_A_TURN), monitored(STEPS_IN_A_TURN)
            times, before, began_s = np.empty((rounds, 2)), own_cpu_s(run), time.monotonic()
            for row in times:
                for index in random.sample(range(2), 2):
                    row[index] = (plain, monitored)[index](STEPS_IN_A_TURN)
            used_s = sum(own_cpu_s(run).values()) - sum(before.values())
            share = used_s / (time.monotonic() - began_s)
        if History.of(list_parts(run)).totals.steps < rounds * STEPS_IN_A_TURN:
            sys.exit("ranktape did not keep the steps, so there is nothing to compare")
    return np.array([np.median(times[:, 0]), np.median(times[:, 1] - times[:, 0]), share])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=24)
    parser.add_argument("--rounds", type=int, default=160)
    options = parser.parse_args()
    plain, added, beside = sized_starts(one_start, STEP_S, options.starts, options.rounds).T

    def verdict(measure: str, shares: Times, target: float = np.inf) -> Verdict:
        middle, low, high = interval(shares)
        result = f"{middle:.2%} ({low:.2%} to {high:.2%})"
        ours = f"{1e6 * middle * np.median(plain):+.0f} µs"
        return Verdict(measure, ours, "", result, f"{target:.0%}" * (target < 1), high < target)

    verdicts = [
        verdict("in the job", added / plain),
        verdict("its own processes", beside),
        verdict("together", added / plain + beside, 0.01),
    ]
    return show(f"a step of {1e3 * np.median(plain):.1f} ms", "", verdicts)


if __name__ == "__main__":
    sys.exit(main())
