"""Has ranktape report on simulated jobs with a slow link, a late rank or neither, and scores it."""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from simulated_jobs import FIRST_SEED, WORKERS, counted, share, start_worker
from simulation import Spec, draw_networked, simulate, write_run
from verdicts import Verdict, show

import ranktape
from ranktape.analysis.analysis import Analysis

MIN_COST, COST_TOLERANCE = 0.1, 0.25  # of a step, and of the true cost
MIN_RIGHT, MAX_FALSE_ALARMS = 0.95, 0.01
FIGURES = {"tcp": "TCP's figures", "ports": "ports' figures", None: "no figures"}


@dataclass(frozen=True)
class Trial:
    spec: Spec
    is_costly: bool
    is_found: bool
    is_located: bool  # it names that host, and no other
    is_wrong: bool  # it names ranks, and none of that host
    has_cost: bool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--first-seed", type=int, default=FIRST_SEED, help="tune only on seeds under 10000")
    add("--faulty", type=int, default=60, help="how many jobs have a slow link")
    add("--others", type=int, default=30, help="how many have none; half have a late rank")
    add("--show-misses", action="store_true", help="print a line for each miss")


def try_job(spec: Spec) -> Trial:
    job = simulate(spec)
    with TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch
        with ranktape.open(write_run(job, Path(scratch, "run.ranktape"))) as run:
            found = Analysis(run).slow_link
    true, is_costly = job.label, job.label.cost_ms >= MIN_COST * job.label.step_ms
    if not found or not spec.link:
        return Trial(spec, is_costly, bool(found), False, False, False)
    host = true.ranks[0] // spec.ranks_per_host
    hosts = {rank // spec.ranks_per_host for rank in found.ranks}
    has_cost = abs(found.cost_ms_per_step - true.cost_ms) <= COST_TOLERANCE * true.cost_ms
    return Trial(
        spec, is_costly, True, hosts == {host}, bool(hosts) and host not in hosts, has_cost
    )


def main(options: argparse.Namespace) -> int:
    faults = ["link"] * options.faulty + ["late", None] * (options.others // 2)
    specs = [draw_networked(seed, fault) for seed, fault in enumerate(faults, options.first_seed)]
    with ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn"), start_worker) as pool:
        trials = list(pool.map(try_job, specs))
    rows = []
    for figures, name in FIGURES.items():
        own = [t for t in trials if t.spec.link and t.is_costly and t.spec.link_figures == figures]
        measures = {
            "found": [trial.is_found for trial in own],
            "the right host": [trial.is_located for trial in own],
            "the cost within 25%": [trial.has_cost for trial in own],
        }
        least = MIN_RIGHT if figures else 0  # one group that was always slow shows nothing
        for measure, flags in measures.items() if own else ():
            target, is_met = f"{least:.0%}" if least else "", share(flags) >= least
            rows.append(Verdict(f"{name}: {measure}", counted(flags), "", "", target, is_met))
    wrong = [trial.is_wrong for trial in trials if trial.spec.link]
    alarms = [trial.is_found for trial in trials if not trial.spec.link]
    for measure, flags in (("a wrong host", wrong), ("false alarms", alarms)):
        if flags:
            is_met = share(flags) <= MAX_FALSE_ALARMS
            rows.append(Verdict(measure, counted(flags), "", "", f"{MAX_FALSE_ALARMS:.0%}", is_met))
    for trial in trials if options.show_misses else ():
        spec, is_right = trial.spec, trial.is_located and trial.has_cost
        if trial.is_costly and not is_right if spec.link else trial.is_found:
            flags = {name: value for name, value in vars(trial).items() if name != "spec"}
            print(spec.seed, f"{spec.layout} x{spec.ranks}", spec.link_figures, spec.link, flags)
    return show("simulated slow links", "", rows)
