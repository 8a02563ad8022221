"""Whether the report names a link that `tc` limits in a real gloo job, and prices it. Needs root.

Each seed gives three jobs: one with a slow link, its healthy twin, and one with a late rank. The
true cost is by the job's own clock: against its steps before the limit, or else against the twin's.
"""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from stats_against_nsys import RANKTAPE
from verdicts import Verdict, show
from watching import HERE, add_folder_option, working_folder

import ranktape

PROFILE = [*RANKTAPE, "profile", "-o", "run", "--html=false", "--finish-timeout=0"]
FAULTS = ("link", "healthy", "late")
COST_TOLERANCE, MIN_RIGHT = 0.25, 0.95
USUAL_S, SLOW_S, TIMEOUT_S = 2, 3, 120


def sent_mbit(megabytes: int, ranks: int) -> float:
    """By each rank of a ring, in a step."""
    return 2 * 8 * megabytes * (ranks - 1) / ranks


@dataclass(frozen=True)
class Case:
    ranks: int
    rank: int
    step_ms: int
    megabytes: int
    line_mbit: int | None
    congestion: str
    mbit: int
    late_ms: int
    since: int

    @staticmethod
    def drawn(seed: int) -> "Case":
        draw = random.Random(seed)
        ranks, step_ms = draw.choice([2, 3, 4, 4, 4, 6]), draw.randint(30, 80)
        megabytes, slow_ms = draw.choice([1, 2]), 120 * 3 ** draw.random()
        return Case(
            ranks,
            draw.randrange(ranks),
            step_ms,
            megabytes,
            draw.choice([None, None, 2000]),
            draw.choice(["cubic", "bbr"]),
            round(1e3 * sent_mbit(megabytes, ranks) / slow_ms),
            draw.randint(30, 150),
            math.ceil(1e3 * USUAL_S / (step_ms + 20)) * (seed % 2),
        )

    def flags(self, fault: str) -> list[str]:
        slow_ms = 1e3 * sent_mbit(self.megabytes, self.ranks) / self.mbit
        added_ms = {"link": slow_ms, "late": self.late_ms, "healthy": 20}[fault]
        steps = self.since * (fault != "healthy") + int(1e3 * SLOW_S / (self.step_ms + added_ms))
        given = vars(self) | {"steps": max(steps, self.since + 10)}
        given |= {
            "mbit": self.mbit * (fault == "link"),
            "late_ms": self.late_ms * (fault == "late"),
        }
        return [f"--{key.replace('_', '-')}={value or 0}" for key, value in given.items()]


def record(folder: Path, seed: int, fault: str) -> Path:
    folder = folder / f"{fault}-{seed}"
    if not (folder / "step-ends.json").exists():
        folder.mkdir(exist_ok=True)
        job = [sys.executable, HERE / "networked_job.py", *Case.drawn(seed).flags(fault)]
        with (folder / "log").open("wb") as log:
            output = {"stdout": log, "stderr": log, "stdin": subprocess.DEVNULL}
            environ = os.environ | {"OMP_NUM_THREADS": "1"}
            subprocess.run(
                [*PROFILE, *job], cwd=folder, env=environ, timeout=TIMEOUT_S, check=True, **output
            )
    return folder


def steps_ms(folder: Path) -> list[float]:
    """From the second step on."""
    ends = json.loads((folder / "step-ends.json").read_text())
    return [1e3 * (end - start) for start, end in pairwise(ends)]


def scored(seed: int, folders: dict[str, Path]) -> dict[str, bool]:
    case, reports, found = Case.drawn(seed), {}, {}
    for fault, folder in folders.items():
        with ranktape.open(folder / "run.ranktape") as run:
            reports[fault] = run.report()
        found[fault] = [own for own in reports[fault]["findings"] if own["kind"] == "slow_link"]
    timed = steps_ms(folders["link"])[-reports["link"]["steps"]["timed"] :]
    slow = steps_ms(folders["link"])[max(case.since - 1, 0) :][-len(timed) :]
    usual = timed[: -len(slow)] if case.since else steps_ms(folders["healthy"])
    true_ms = (statistics.mean(slow) - statistics.mean(usual)) * len(slow) / len(timed)
    ranks, cost_ms = next(((o["ranks"], o["cost_ms_per_step"]) for o in found["link"]), ([], 0))
    states = [own["verdict"]["state"] for own in reports.values()]
    print(
        seed, case, f"ranks {ranks}, {cost_ms:.0f} ms of a true {true_ms:.0f}", *states, flush=True
    )
    return {
        "host": ranks == [case.rank],
        "cost": ranks == [case.rank] and abs(cost_ms / true_ms - 1) <= COST_TOLERANCE,
        "healthy": not found["healthy"],
        "late": not found["late"],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=20, help="of each kind")
    parser.add_argument("--seed", type=int, default=1000, help="tune on those below the default")
    parser.add_argument("--at-once", type=int, default=2)
    add_folder_option(parser)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ranktape.RanktapeWarning)
    with working_folder(options) as folder, ThreadPoolExecutor(options.at_once) as pool:
        jobs = {
            seed: {fault: pool.submit(record, folder, seed, fault) for fault in FAULTS}
            for seed in range(options.seed, options.seed + options.jobs)
        }
        # The reports wait, since their work would disturb the true costs.
        done = {seed: {key: job.result() for key, job in own.items()} for seed, own in jobs.items()}
        scores = [scored(seed, folders) for seed, folders in done.items()]

    def share(measure: str, key: str, target: float) -> Verdict:
        right = sum(score[key] for score in scores)
        is_met = right >= target * len(scores)
        return Verdict(measure, f"{right} of {len(scores)}", "", "", f"{target:.0%}", is_met)

    verdicts = [
        share("the right host", "host", MIN_RIGHT),
        share(f"and the cost within {COST_TOLERANCE:.0%}", "cost", MIN_RIGHT),
        share("healthy, with no slow_link", "healthy", 1),
        share("a late rank, with no slow_link", "late", 1),
    ]
    return show("slow links", "", verdicts)


if __name__ == "__main__":
    sys.exit(main())
