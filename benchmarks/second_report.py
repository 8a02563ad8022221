"""Times a second `report` on two jobs with the same steps, one with 100 times the events."""

import argparse
import json
import statistics
import sys
from functools import partial
from pathlib import Path

from large_runs import events_in_a_step, write_large_run
from stats_against_nsys import RANKTAPE
from verdicts import Verdict, show
from watching import add_folder_option, forget_summaries, made_once, run_timed, working_folder

FEW_LAYERS, MANY_LAYERS = 4, 448
REPEATS = 5


def report_times(run: Path, steps: int) -> tuple[float, float]:
    """Of the first report, and the median of later ones."""
    out = run.with_name("report.json")
    command = [*RANKTAPE, "report", run, "--format=json", "-o", out]
    forget_summaries(run)
    first, *later = (run_timed(command, run.with_name("log"))[0] for _ in range(1 + REPEATS))
    found = json.loads(out.read_text())["steps"]
    if found["timed"] + found["warm_up"] != steps:
        sys.exit(f"the report has {found}, of {steps} steps")
    return first, statistics.median(later)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1250)
    add_folder_option(parser)
    options = parser.parse_args()
    events = {size: options.steps * events_in_a_step(size) for size in (MANY_LAYERS, FEW_LAYERS)}
    times = []
    with working_folder(options) as folder:
        for layers, count in events.items():
            run = folder / f"{layers}-layers-{count}.ranktape"
            made_once(run, partial(write_large_run, events=count, layers=layers))
            times.append(report_times(run, options.steps))
    verdicts = []
    for name, (many, few), target in zip(
        ("first report", "second report"), zip(*times, strict=True), (None, 1.5), strict=True
    ):
        growth, shown = many / few, (f"{seconds:.2f} s" for seconds in (many, few))
        is_met = target is None or growth <= target
        verdicts.append(Verdict(name, *shown, f"{growth:.2f}x", f"{target or ''}", is_met))
    return show(*(f"{count:,} events" for count in events.values()), verdicts)


if __name__ == "__main__":
    sys.exit(main())
