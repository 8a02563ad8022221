"""Has ranktape report on real gloo jobs, and scores it.

Each seeded set-up runs healthy, and then with three faults. A fault's true cost comes from a run
of its own that turns it on and off, since two runs differ by more than a small fault costs.
"""

import argparse
import itertools
import random
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from scoring import Label, score
from verdicts import Verdict, show

import ranktape
from ranktape.analysis.analysis import Analysis

JOB = Path(__file__).with_name("gloo_job.py")
LAYOUTS = ("ddp", "fsdp", "pipeline", "two_level")
CAUSES = ("data", "forward", "backward", "optimizer", "gc", "other")
PATTERNS = ("constant", "several", "constant", "intermittent", "constant", "rotating", "constant")
STEPS, PRICED_STEPS, FAULTS_PER_SETUP = 21, 8, 3
MIN_FAULT = 0.1  # of a step. A pipeline's bubble or a busy core may hide most of a delay.


@dataclass(frozen=True)
class RealJob:
    run: Path
    label: Label
    healthy_step_ms: float
    arguments: str


def _run(*command: object) -> str:
    words = [sys.executable, *map(str, command)]
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout


def _record(run: Path, arguments: list[object]) -> None:
    if not run.exists():
        _run(
            "-m",
            "ranktape",
            "profile",
            "-o",
            run,
            sys.executable,
            JOB,
            "--steps",
            STEPS,
            *arguments,
        )


def _price(kept: Path, arguments: list[object], steps: int) -> tuple[float, float]:
    """The mean step without the fault, and with it."""
    if not kept.exists():
        kept.write_text(_run(JOB, "--price", "--steps", steps, *arguments))
    healthy_ms, faulty_ms = map(float, kept.read_text().split())
    return healthy_ms, faulty_ms


def _fault(chance: random.Random, pattern: str, step_ms: float) -> list[object]:
    # A pause under 10 ms is no longer than the scheduler's own.
    slow_ms = max(step_ms * chance.choice((0.15, 0.25, 0.5, 1)), 10)
    every = 4 if pattern == "intermittent" else 1
    return ["--slow-ms", round(slow_ms * every), "--every", every] + ["--rotate"] * (
        pattern == "rotating"
    )


def record_jobs(folder: Path, first_seed: int, setups: int) -> Iterator[RealJob]:
    causes, patterns = itertools.cycle(CAUSES), itertools.cycle(PATTERNS)
    for seed in range(first_seed, first_seed + setups):
        chance, layout = random.Random(seed), LAYOUTS[seed % len(LAYOUTS)]
        sizes = {"two_level": (4, 6, 8), "pipeline": (2, 3, 4, 8)}.get(layout, (2, 3, 4, 6, 8))
        ranks = chance.choice(sizes)
        setup = ["--layout", layout, "--ranks", ranks, "--device-ms", chance.choice((0, 45, 90))]
        healthy = folder / f"{seed}.ranktape"
        _record(healthy, setup)
        step_ms, _ = _price(healthy.with_suffix(".price"), setup, 3)
        yield RealJob(healthy, Label(), step_ms, _typed(setup))

        if seed % len(LAYOUTS) == 0:
            next(causes)  # so that each layout meets each cause
        for number in range(FAULTS_PER_SETUP):
            cause, pattern = next(causes), next(patterns)
            # Rank 0's occasional pause outside the training phases is a checkpoint's, by design.
            candidates = range(cause == "other" and pattern == "intermittent", ranks)
            slow = chance.sample(candidates, 2 if pattern == "several" and ranks >= 4 else 1)
            if pattern == "rotating":
                slow = list(range(ranks))
            arguments = [*setup, "--cause", cause, *_fault(chance, pattern, step_ms)]
            arguments += ["--slow-ranks", *slow]
            run = folder / f"{seed}-{number}.ranktape"
            _record(run, arguments)
            without_ms, with_ms = _price(run.with_suffix(".price"), arguments, PRICED_STEPS)
            label = Label(tuple(sorted(slow)), cause, with_ms - without_ms)
            yield RealJob(run, label, without_ms, _typed(arguments))


def _typed(arguments: list[object]) -> str:
    return " ".join(map(str, arguments))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--first-seed", type=int, default=100_000, help="tune only on seeds under 10000")
    add("--setups", type=int, default=24, help="each is a healthy job and three faulty ones")
    add("--keep", type=Path, metavar="DIR", help="leave the runs here, and use those that are")


def main(options: argparse.Namespace) -> int:
    faulty, healthy, small = [], [], 0
    with TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for job in record_jobs(folder, options.first_seed, options.setups):
            if job.label.ranks and job.label.cost_ms < MIN_FAULT * job.healthy_step_ms:
                small += 1
                continue
            with ranktape.open(job.run) as run:
                scored = score(job.label, Analysis(run).report()["findings"])
            (faulty if job.label.ranks else healthy).append(scored)
            if scored.mistakes:
                print(f"{job.run.name} ({job.arguments}): {'; '.join(scored.mistakes)}", flush=True)

    def row(name: str, flags: list[bool], least: float) -> Verdict:
        is_met = sum(flags) >= least * len(flags)
        return Verdict(name, f"{sum(flags)}/{len(flags)}", "", "", f"at least {least:.0%}", is_met)

    rows = [
        row("right ranks", [it.right_ranks for it in faulty], 0.98),
        row("right cause", [it.right_cause for it in faulty], 0.95),
        row("cost within 20%", [it.right_cost for it in faulty], 0.95),
        row("healthy, with no finding", [not it.false_alarm for it in healthy], 1),
    ]
    return show(f"real jobs, without {small} whose fault cost under {MIN_FAULT:.0%}", "", rows)
