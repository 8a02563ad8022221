"""Scores the cause `cpu` on real jobs: ranks starved in six ways, and controls that are not.

It needs two idle cores, and for the quota the right to make a cgroup below its own.
"""

import argparse
import contextlib
import os
import random
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from verdicts import Verdict, show

import ranktape

JOB = Path(__file__).with_name("starved_job.py")
WAYS = ("neighbour", "quota", "threads", "workers", "pinned", "ranks")
CONTROLS = ("sleep", "work", "sleep on a busy node", "work on a busy node", "healthy")
PERIOD_US = 20_000


@dataclass(frozen=True)
class Case:
    arguments: list[object]  # the job's
    ranks: list[int]  # to be named


@contextlib.contextmanager
def neighbours(*places: int) -> Iterator[list[object]]:
    """A spinning process outside the job on each of these of its two cores, once it is ready.

    Gives the arguments by which the job says so.
    """
    cores = sorted(os.sched_getaffinity(0))
    script = 'until [ -e "$0" ]; do sleep 0.1; done; while :; do :; done'
    with contextlib.ExitStack() as stack:
        ready = Path(stack.enter_context(TemporaryDirectory()), "ready")
        for place in places:
            spinner = stack.enter_context(subprocess.Popen(["sh", "-c", script, ready]))
            stack.callback(spinner.kill)
            os.sched_setaffinity(spinner.pid, [cores[place]])
        yield ["--ready", ready]


@contextlib.contextmanager
def quota(cores: float) -> Iterator[Path]:
    """A new cgroup below this process's. Raises OSError if it cannot have a quota."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    old = [f"cpu{path}" for _, controllers, path in lines if "cpu" in controllers.split(",")]
    own = old[0] if old else lines[-1][2].lstrip("/")
    group = Path("/sys/fs/cgroup", own, f"ranktape-starved-{os.getpid()}")
    group.mkdir()
    try:
        if old:
            (group / "cpu.cfs_period_us").write_text(str(PERIOD_US))
            (group / "cpu.cfs_quota_us").write_text(str(int(cores * PERIOD_US)))
        else:
            (group / "cpu.max").write_text(f"{int(cores * PERIOD_US)} {PERIOD_US}")
        yield group
    finally:
        group.rmdir()


@contextlib.contextmanager
def set_up(name: str, seed: int) -> Iterator[Case]:
    chance = random.Random(f"{name} {seed}")
    rank, delay_ms = chance.randrange(2), chance.choice((15, 30, 60))
    arguments: list[object] = ["--layers", chance.choice((30, 50, 80)), "--slow-rank", rank]
    ranks = [rank]
    with contextlib.ExitStack() as stack:
        if name == "neighbour":
            arguments += stack.enter_context(neighbours(*[rank] * chance.choice((1, 2))))
        elif name == "quota":
            arguments += ["--cgroup", stack.enter_context(quota(chance.choice((0.2, 0.35, 0.5))))]
        elif name == "threads":
            arguments += ["--threads", chance.choice((8, 16, 32))]
        elif name == "workers":
            arguments += ["--workers", chance.choice((3, 4, 6))]
        elif name == "pinned":
            arguments, ranks = [*arguments, "--ranks", 3], [0, 2]
        elif name == "ranks":
            ranks = list(range(chance.choice((3, 3, 4))))
            arguments += ["--ranks", len(ranks), "--unpinned"]
        elif name == "healthy":
            ranks = []
        else:
            arguments += [f"--{name.split()[0]}-ms", delay_ms]
            if "busy" in name:
                arguments += stack.enter_context(neighbours(0, 1))
        yield Case(arguments, ranks)


def record(name: str, seed: int, run: Path) -> Case:
    with set_up(name, seed) as case:
        command = [sys.executable, "-m", "ranktape", "profile", "--finish-timeout=0", "-o", run]
        command += [sys.executable, JOB, *map(str, case.arguments)]
        if not run.exists():
            subprocess.run(command, capture_output=True, check=True)
    return case


def judge(name: str, case: Case, findings: list[Any]) -> dict[str, bool]:
    starved = [finding for finding in findings if finding["cause"] == "cpu"]
    if name in CONTROLS:
        blamed = [finding["ranks"] for finding in findings[:1]]
        is_right = blamed == ([case.ranks] if case.ranks else [])
        return {"controls without `cpu`": not starved, "controls with the right rank": is_right}
    is_right = bool(starved) and starved[0] is findings[0] and starved[0]["ranks"] == case.ranks
    # On a larger machine, two cores are those that the ranks are pinned to.
    way = "pinned" if name == "ranks" and (os.cpu_count() or 0) > 2 else name
    is_right_way = is_right and starved[0]["details"]["cores"]["way"] == way
    return {f"{name}: ranks and cause": is_right, "the way too": is_right_way}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--first-seed", type=int, default=200_000, help="tune only on lower seeds")
    add("--seeds", type=int, default=5, help="for each way; a control gets half as many")
    add("--only", nargs="+", choices=(*WAYS, *CONTROLS), default=(*WAYS, *CONTROLS))
    add("--keep", type=Path, metavar="DIR", help="leave the runs here, and use those that are")
    options = parser.parse_args()
    scores = defaultdict(list)
    with TemporaryDirectory() as scratch:
        for name in options.only:
            count = options.seeds if name in WAYS else max(options.seeds // 2, 1)
            for seed in range(options.first_seed, options.first_seed + count):
                path = (options.keep or Path(scratch)) / f"{name}-{seed}.ranktape"
                case = record(name, seed, path)
                with ranktape.open(path) as run:
                    report = run.report()
                judged = judge(name, case, report["findings"])
                for measure, is_right in judged.items():
                    scores[measure].append(is_right)
                if not all(judged.values()):
                    print(f"{name}, seed {seed}, ranks {case.ranks}:", report["verdict"]["summary"])
    rows = [
        Verdict(measure, f"{sum(own)}/{len(own)}", "", "", "9 in 10", sum(own) >= 0.9 * len(own))
        for measure, own in sorted(scores.items(), key=lambda pair: ":" not in pair[0])
    ]
    return show("starved ranks", "", rows)


if __name__ == "__main__":
    raise SystemExit(main())
