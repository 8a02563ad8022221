"""Scores the verdict on real synchronous TensorFlow and JAX jobs, and measures a step's cost.

A job runs 30 steps with no fault, and then 30 with one, which are recorded. The true cost is the
difference, by the job's own clock. It needs two idle cores.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

import numpy as np
from pytorch_overhead import LONG_STEP_S, STEADY_MALLOC, interval
from verdicts import Verdict, show

import ranktape

JOB, PEERS = Path(__file__).with_name("synchronous_job.py"), Path(__file__).parents[1] / ".peers"
WAYS = ("keras", "mirrored", "served", "jax", "jax-ahead")
FAULTS = ("loader", "compute", "hang", "none")
HEALTHY_STEPS = 30
QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2", "JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}

Task = subprocess.Popen[str]


def unused_addresses() -> Iterator[str]:
    """None comes twice: a task takes seconds to listen, and until then its port looks free."""
    given = set()
    while True:
        with socket.create_server(("127.0.0.1", 0)) as server:
            port = server.getsockname()[1]
        if port not in given:
            given.add(port)
            yield f"127.0.0.1:{port}"


ADDRESSES = unused_addresses()


@contextlib.contextmanager
def started(
    way: str, ranks: int, wrapper: Sequence[object], *arguments: object
) -> Iterator[list[Task]]:
    """Each task has a wrapper of its own, as in a pod. Gives the workers."""
    *workers, server = itertools.islice(ADDRESSES, ranks + 1)
    cluster = {"worker": workers} | ({"ps": [server]} if way == "served" else {})
    python = PEERS / ("jax" if "jax" in way else "tensorflow") / "bin" / "python"
    tasks, errors = [], TemporaryFile("w+")  # noqa: SIM115 (closed below)
    try:
        for role, addresses in cluster.items():
            for index in range(len(addresses)):
                config = json.dumps({"cluster": cluster, "task": {"type": role, "index": index}})
                command = [*wrapper, python, JOB, way, "--ranks", ranks, "--rank", index]
                task = subprocess.Popen(
                    [*map(str, (*command, "--coordinator", server, *arguments))],
                    env=os.environ
                    | QUIET
                    | STEADY_MALLOC
                    | ({} if "jax" in way else {"TF_CONFIG": config}),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    text=True,
                    start_new_session=True,
                )
                tasks.append(task)
        yield tasks[:ranks]
    except Exception:
        errors.seek(0)
        print(errors.read()[-4000:], file=sys.stderr)
        raise
    finally:
        errors.close()
        for task in tasks:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(task.pid, signal.SIGKILL)
            task.communicate()


def answer_of(task: Task) -> dict[str, Any]:
    return next(json.loads(line) for line in task.stdout if line.startswith("{"))


def recording(run: Path, *flags: object, verb: str = "profile") -> list[object]:
    return [sys.executable, "-m", "ranktape", verb, "--finish-timeout=0", "-o", run, *flags]


def report_of(run: Path) -> Any:
    with warnings.catch_warnings(action="ignore"), ranktape.open(run) as opened:
        return opened.report()  # a server or a hung job is still running


def hung_report(run: Path) -> Any:
    """The first that has a finding, or that after a minute and a half."""
    deadline = time.monotonic() + 90
    while True:
        time.sleep(5)
        with contextlib.suppress(ranktape.RanktapeError):
            if (report := report_of(run))["verdict"]["state"] == "hang":
                return report
        if time.monotonic() > deadline:
            return report_of(run)


def judge(way: str, fault: str, seed: int, run: Path, plain: dict[Any, str]) -> dict[str, bool]:
    chance = random.Random(f"{way} {fault} {seed}")
    ranks = 2 + seed % 2
    slow = chance.randrange(ranks)
    ms, kind = chance.choice((40, 70, 120)), fault
    if fault == "compute" and chance.random() < 0.3:
        kind = "callback"
    if fault == "loader":  # a prefetch hides one step's time
        ms += 60
    if fault == "hang":
        ms, kind = 1e7, chance.choice(("loader", "callback"))
    steps = ["--steps", 2 * HEALTHY_STEPS]
    faulty = [*steps, "--fault", kind, "--slow-rank", slow, "--since", HEALTHY_STEPS, "--ms", ms]
    window = [] if fault == "hang" else ["--steps", f"{HEALTHY_STEPS}:{3 * HEALTHY_STEPS}"]
    with started(way, ranks, recording(run, *window), *faulty) as workers:
        if fault == "hang":
            report = hung_report(run)
        else:
            answers = [answer_of(worker) for worker in workers]
            for worker in workers:
                worker.wait()
            report = report_of(run)
    found = [(finding["kind"], finding["ranks"]) for finding in report["findings"]]
    label, summary = f"{way}, {ranks} ranks, {kind} on {slow}", report["verdict"]["summary"]
    if fault == "hang":
        print(f"{label}: {summary}")
        return {"right rank and cost": found == [("hang", [slow])]}
    scores = {}
    # A server adds three gradients in the order of their arrival, so no two runs agree.
    if (way, ranks) != ("served", 3):
        if (way, ranks) not in plain:
            with started(way, ranks, [], *steps) as workers:
                plain[way, ranks] = answer_of(workers[0])["weights"]
        scores["same weights"] = answers[0]["weights"] == plain[way, ranks]
    if fault == "none":
        print(f"{label}: {summary}")
        return scores | {"no false alarm": not found}
    # Sums over tens of steps, since a loop that runs ahead learns of their ends only so often.
    seconds = np.array(answers[0]["seconds"])
    true_ms = 1000 * (seconds[HEALTHY_STEPS:].mean() - seconds[10:HEALTHY_STEPS].mean())
    print(f"{label}, truly {true_ms:.0f} ms: {summary}")
    is_right = found == [("straggler", [slow])]
    is_right = is_right and abs(report["findings"][0]["cost_ms_per_step"] / true_ms - 1) < 0.25
    return scores | {"right rank and cost": is_right}


def accuracy(options: argparse.Namespace, folder: Path) -> list[Verdict]:
    scores, plain = defaultdict(list), {}
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    for seed, way, fault in itertools.product(seeds, options.ways, options.faults):
        run = folder / f"{way}-{fault}-{seed}.ranktape"
        for measure, is_right in judge(way, fault, seed, run, plain).items():
            scores[measure].append(is_right)
            if not is_right:
                print(f"  missed: {measure}")
    least = {"right rank and cost": 0.95}
    return [
        Verdict(
            name,
            f"{sum(own)}/{len(own)}",
            "",
            "",
            f"{least.get(name, 1):.0%}",
            np.mean(own) >= least.get(name, 1),
        )
        for name, own in scores.items()
    ]


def step_s(workers: list[Task], steps: int = 10) -> float:
    for worker in workers:
        print(steps, file=worker.stdin, flush=True)
    first, *_ = map(answer_of, workers)
    return float(np.mean(first["seconds"]))


def overhead(way: str, options: argparse.Namespace, folder: Path) -> Verdict:
    """A plain job and a recorded one take turns, each on both cores. Times are the wall clock's."""
    rows, ratios, steps_s = 8192, [], []
    for start in range(-1, options.starts):  # the first only sizes the batch
        run = folder / f"{way}-{start}.ranktape"
        with contextlib.ExitStack() as stack:
            jobs = [
                stack.enter_context(started(way, 2, wrapper, "--paced", "--rows", rows))
                for wrapper in ([], recording(run, verb=options.verb))[: 2 if start >= 0 else 1]
            ]
            times = np.zeros((options.rounds + 1 if start >= 0 else 3, len(jobs)))
            for row in times:
                for index in random.sample(range(len(jobs)), len(jobs)):
                    row[index] = step_s(jobs[index])
        plain_s = float(np.median(times[1:, 0]))
        if start >= 0:
            if not report_of(run)["steps"]:
                sys.exit("ranktape recorded no steps, so there is nothing to compare")
            ratios += list(times[1:, 1] / times[1:, 0] - 1)
            steps_s.append(plain_s)
        rows = int(rows * LONG_STEP_S / plain_s)
    middle, low, high = interval(np.array(ratios))
    added = f"{middle:+.1%} ({low:+.1%} to {high:+.1%})"
    return Verdict(
        f"{way}, step of {1000 * np.mean(steps_s):.0f} ms", added, "", "", "2%", middle < 0.02
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("measure", choices=("accuracy", "overhead"))
    add("--ways", nargs="+", choices=WAYS, default=WAYS)
    add("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    add("--first-seed", type=int, default=1000, help="tune only on lower seeds")
    add("--seeds", type=int, default=2, help="even ones have two workers, and odd ones three")
    add("--starts", type=int, default=3)
    add("--rounds", type=int, default=20)
    add("--verb", choices=("profile", "monitor"), default="profile")
    add("--keep", type=Path, metavar="DIR", help="leave the runs here")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        if options.measure == "accuracy":
            return show("synchronous jobs", "", accuracy(options, folder))
        return show("time added", "", [overhead(way, options, folder) for way in options.ways])


if __name__ == "__main__":
    sys.exit(main())
