"""Has ranktape report on simulated jobs, and scores it."""

import argparse
import contextlib
import importlib.util
import multiprocessing
import os
import sys
import time
import warnings
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from hta_stragglers import Ask, running_hta
from rich.console import Console
from rich.table import Table
from scoring import Label, Score, score
from simulation import Spec, draw, simulate, write_kineto, write_run
from verdicts import Verdict, show

import ranktape
from ranktape.analysis.analysis import Analysis

FIRST_SEED = 100_000
WORKERS = 2
KINETO_SHARE, MAX_KINETO_RANKS = 0.2, 16
# Each measure of a faulty job, and the least share of the jobs that must get it right.
TARGETS = {"ranks": 0.98, "cause": 0.95, "cost": 0.95}
MAX_FALSE_ALARMS = 0.01


@dataclass(frozen=True)
class Trial:
    spec: Spec
    score: Score
    step_ms: float
    error: str | None  # what ranktape raised; it counts as a miss, or as a false alarm
    hta: list[int] | str | None = None  # its ranks or its error, if it was asked


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--first-seed", type=int, default=FIRST_SEED, help="tune only on seeds under 10000")
    add(
        "--faulty", type=int, default=500, help="how many jobs have a fault; their seeds come first"
    )
    add("--healthy", type=int, default=300, help="how many have none")
    add("--hta", action="store_true", help="also score HTA, on the jobs written as Kineto files")
    add("--show-misses", action="store_true", help="print a line for each miss")
    add("--seed", type=int, help="only this job; with --faulty 0, its healthy form")
    add("--keep", type=Path, metavar="DIR", help="leave the traces here")


def main(options: argparse.Namespace) -> int:
    count = options.faulty + options.healthy
    specs = [draw(options.first_seed + it, healthy=it >= options.faulty) for it in range(count)]
    if options.seed is not None:
        specs = [draw(options.seed, healthy=not options.faulty)]
    if options.keep and (taken := [it for it in specs if (options.keep / name_of(it)).exists()]):
        sys.exit(f"{options.keep / name_of(taken[0])} exists. Remove it, or name another folder.")
    began = time.monotonic()
    trials = run_trials(specs, options.keep, options.hta)
    if options.seed is not None:
        print(
            specs[0], f"true:  {trials[0].score.label}", f"found: {trials[0].score.found}", sep="\n"
        )
    else:
        show_breakdown(trials)
    for trial in trials:
        if trial.error or (trial.score.mistakes and (options.show_misses or len(trials) == 1)):
            print(f"{described(trial)}: {trial.error or '; '.join(trial.score.mistakes)}")
    title = f"simulated jobs: {len(trials)}, in {time.monotonic() - began:.0f} s"
    return show(title, "HTA", verdicts(trials) + beside_hta(trials))


def is_kineto(spec: Spec) -> bool:
    return spec.ranks <= MAX_KINETO_RANKS and Random(f"format {spec.seed}").random() < KINETO_SHARE


def name_of(spec: Spec) -> str:
    return f"seed{spec.seed}" + ".ranktape" * (not is_kineto(spec))


def run_trials(specs: list[Spec], keep: Path | None, with_hta: bool) -> list[Trial]:
    trials = []
    with (
        running_hta() if with_hta else contextlib.nullcontext() as ask,
        # DuckDB's and Arrow's threads do not survive a fork.
        ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"), start_worker) as pool,
    ):
        for trial in pool.map(try_job, specs, [keep] * len(specs)):
            trials.append(with_hta_answer(trial, ask) if ask and is_kineto(trial.spec) else trial)
            if sys.stderr.isatty():
                print(f"{len(trials)} of {len(specs)}", end="\r", file=sys.stderr)
    return trials


def start_worker() -> None:
    warnings.simplefilter("ignore", ranktape.RanktapeWarning)  # some jobs lose records
    # Arrow searches the path for dateutil again at each Python scalar that it is given.
    if importlib.util.find_spec("dateutil") is None:
        sys.modules["dateutil"] = None


def try_job(spec: Spec, keep: Path | None) -> Trial:
    job, error = simulate(spec), None
    with TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch  # or converted Kineto files would pile up
        write = write_kineto if is_kineto(spec) else write_run
        path = write(job, (keep or Path(scratch)) / name_of(spec))
        try:
            with ranktape.open(path) as run:
                findings = Analysis(run).report()["findings"]
        except Exception as raised:
            findings, error = [{"kind": "error"}], repr(raised)[:300]
    label = Label(job.label.ranks, job.label.cause, job.label.cost_ms)
    return Trial(spec, score(label, findings), job.label.step_ms, error)


def with_hta_answer(trial: Trial, ask: Ask) -> Trial:
    """It is told how many culprits there are, and cannot be told that there are none."""
    with TemporaryDirectory() as scratch:
        folder = write_kineto(simulate(trial.spec), scratch)
        return replace(trial, hta=ask(folder, max(len(trial.score.label.ranks), 1)))


def split(trials: list[Trial]) -> tuple[list[Trial], list[Trial]]:
    """The faulty, and the healthy."""
    return [it for it in trials if it.spec.fault], [it for it in trials if not it.spec.fault]


def right(trials: list[Trial], measure: str) -> list[bool]:
    return [getattr(it.score, f"right_{measure}") for it in trials]


def alarms(trials: list[Trial]) -> list[bool]:
    return [it.score.false_alarm for it in trials]


def share(flags: list[bool]) -> float:
    return sum(flags) / len(flags)


def counted(flags: list[bool]) -> str:
    return f"{sum(flags)}/{len(flags)}" if flags else ""


def verdicts(trials: list[Trial]) -> list[Verdict]:
    (faulty, healthy), rows = split(trials), []
    for measure, least in TARGETS.items() if faulty else ():
        flags = right(faulty, measure)
        name = "cost within 20%" if measure == "cost" else f"right {measure}"
        result, target = f"{share(flags):.1%}", f"at least {least:.0%}"
        rows.append(Verdict(name, counted(flags), "", result, target, share(flags) >= least))
    if flags := alarms(healthy):
        result, target = f"{share(flags):.1%}", f"at most {MAX_FALSE_ALARMS:.0%}"
        is_met = share(flags) <= MAX_FALSE_ALARMS
        rows.append(Verdict("false alarms", counted(flags), "", result, target, is_met))
    return rows


def beside_hta(trials: list[Trial]) -> list[Verdict]:
    def compared(name: str, asked: list[Trial], ours: list[bool], theirs: list[bool], sign: int):
        errors = f"HTA raised on {sum(isinstance(it.hta, str) for it in asked)}"
        is_met = sign * (sum(ours) - sum(theirs)) >= 0
        return Verdict(name, counted(ours), counted(theirs), errors, "no worse", is_met)

    (faulty, healthy), rows = split([it for it in trials if it.hta is not None]), []
    if faulty:
        theirs = [set(it.hta) == set(it.score.label.ranks) for it in faulty]
        rows.append(compared("right ranks, Kineto", faulty, right(faulty, "ranks"), theirs, 1))
    if healthy:
        theirs = [isinstance(it.hta, list) and bool(it.hta) for it in healthy]
        rows.append(compared("false alarms, Kineto", healthy, alarms(healthy), theirs, -1))
    return rows


def culprits_of(spec: Spec) -> str | None:
    if not spec.fault or spec.fault.pattern == "rotating":
        return None
    ranks, per_host = spec.fault.ranks, spec.ranks_per_host
    if len(ranks) == 1:
        return "one rank"
    is_node = len(ranks) == per_host and len({it // per_host for it in ranks}) == 1
    return "a node" if is_node else "several ranks"


def size_of(spec: Spec) -> str:
    return "2-8 ranks" if spec.ranks <= 8 else "9-64 ranks" if spec.ranks <= 64 else "over 64 ranks"


TRAITS: tuple[Callable[[Spec], str | None], ...] = (
    lambda it: it.layout,
    lambda it: "Kineto files" if is_kineto(it) else "run",
    lambda it: it.fault and it.fault.pattern,
    culprits_of,
    lambda it: it.fault and ("kernels" if it.is_replayed(it.fault.cause) else it.fault.cause),
    size_of,
)


def show_breakdown(trials: list[Trial]) -> None:
    table = Table("", *TARGETS, "false alarms", box=None, pad_edge=False)
    for trait in TRAITS:
        groups = defaultdict(list)
        for trial in trials:
            groups[trait(trial.spec)].append(trial)
        for name in sorted(filter(None, groups)):
            faulty, healthy = split(groups[name])
            counts = [counted(right(faulty, it)) for it in TARGETS]
            table.add_row(name, *counts, counted(alarms(healthy)))
        table.add_row()
    Console(width=130, markup=False).print(table)


def described(trial: Trial) -> str:
    spec, fault = trial.spec, trial.spec.fault
    traits = [f"{spec.layout} x{spec.ranks}", "Kineto" if is_kineto(spec) else "run"]
    traits.append(f"{spec.steps} steps of {trial.step_ms:.0f} ms")
    if fault:
        traits.append(f"{fault.pattern} {fault.cause}" + f" ({fault.via})" * (fault.via != "host"))
    return f"--seed {spec.seed}{' --faulty 0' * (not fault)} ({', '.join(traits)})"
