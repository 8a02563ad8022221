"""Has ranktape report on real jobs of the training frameworks, and scores it.

A fault lies anywhere in the wall time, and the job's own clock says what it cost. `checks.py` has
the rule for scoring. The frameworks come from `.ci/install-peers frameworks`.
"""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from verdicts import Verdict, show

from . import held_out_cases, open_cases, running
from .case import Case
from .checks import TARGETS, check

HALVES = {"open": open_cases.CASES, "held-out": held_out_cases.CASES}
MIN_FAULT = 0.1  # of the wall time


@dataclass(frozen=True)
class Outcome:
    misses: dict[str, str | None] = field(default_factory=dict)
    left_out: str | None = None
    failure: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--half", choices=(*HALVES, "both"), default="both", help="tune only on the open one")
    add(
        "--only", default="", metavar="PATTERN", help="cases with this in their name; * is any text"
    )
    add("--jobs", type=int, default=3, help="how many cases run at once")
    add("--folder", type=Path, metavar="DIR", help="leave the runs here, and use those that are")


def _try_case(case: Case, folder: Path) -> Outcome:
    try:
        truth = running.record(case, folder)
        share = truth.seconds / truth.wall_s
        if case.fault and share < MIN_FAULT:
            return Outcome(left_out=f"left out, since its fault cost {share:.1%} of the wall time")
        return Outcome(check(case, truth, running.report(case, folder)))
    except running.RunError as error:
        return Outcome(failure=str(error))


def _show(half: str, outcomes: list[Outcome]) -> int:
    def row(name: str, flags: list[bool], least: float) -> Verdict:
        is_met = sum(flags) >= least * len(flags)
        return Verdict(name, f"{sum(flags)}/{len(flags)}", "", "", f"at least {least:.0%}", is_met)

    rows = [row("ran, and gave a report", [not outcome.failure for outcome in outcomes], 1)]
    for name, least in TARGETS.items():
        if flags := [not outcome.misses[name] for outcome in outcomes if name in outcome.misses]:
            rows.append(row(name, flags, least))
    small = sum(outcome.left_out is not None for outcome in outcomes)
    return show(f"{half}, without {small} whose fault cost under {MIN_FAULT:.0%}", "", rows)


def main(options: argparse.Namespace) -> int:
    half_of = {
        case: half
        for half, cases in HALVES.items()
        for case in cases
        if options.half in (half, "both") and fnmatch(case.name, f"*{options.only}*")
    }
    if not half_of:
        sys.exit(f"No case matches {options.only!r}.")
    by_half: dict[str, list[Outcome]] = {}
    with TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        folder = (options.folder or Path(scratch)).resolve()
        if not all(running.is_recorded(case, folder) for case in half_of):
            if not running.FRAMEWORKS.is_dir():
                sys.exit("The frameworks are missing. Run `.ci/install-peers frameworks`.")
            running.compile_frameworks()
        outcomes = pool.map(lambda case: _try_case(case, folder), half_of)
        for (case, half), outcome in zip(half_of.items(), outcomes, strict=True):
            by_half.setdefault(half, []).append(outcome)
            remarks = [outcome.failure, outcome.left_out, *outcome.misses.values()]
            if any(remarks):
                print(f"{case.name} ({half}): {'; '.join(filter(None, remarks))}", flush=True)

    statuses = [_show(f"{half} half", outcomes) for half, outcomes in by_half.items()]
    if len(by_half) == 1:
        return statuses[0]
    # The targets are for the whole set.
    return _show("both halves", [outcome for half in by_half.values() for outcome in half])
