"""Times two reports on a simulated job of 1,024 ranks and 100 million events, one rank slow."""

import argparse
import json
import sys
from pathlib import Path

from simulation import Fault, Spec, simulate, write_run_by_host
from stats_against_nsys import GIB, RANKTAPE
from verdicts import Verdict, show
from watching import add_folder_option, forget_summaries, made_once, run_timed, working_folder

import ranktape

DELAY_MS = 40


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1024)
    add_folder_option(parser)
    options = parser.parse_args()
    culprit = options.ranks * 5 // 8 + 1
    fault = Fault("data", (culprit,), delay_ms=DELAY_MS)
    spec = Spec(ranks=options.ranks, layers=24, steps=135, fault=fault)
    with working_folder(options) as folder:
        path, out = folder / f"ranks-{options.ranks}.ranktape", folder / "report.json"
        made_once(path, lambda draft: write_run_by_host(simulate(spec), draft))
        command = [*RANKTAPE, "report", path, "--memory-limit=2G", "--format=json", "-o", out]
        forget_summaries(path)
        first_s, first_peak = run_timed(command, folder / "log")
        first = json.loads(out.read_text())
        second_s, second_peak = run_timed(command, folder / "log")
        report, events = json.loads(out.read_text()), count_events(path)
    found = [(it["ranks"], it["cause"]) for it in report["findings"]]
    gain, times = first_s / second_s, (f"{seconds:.1f} s" for seconds in (second_s, first_s))
    peaks = (f"{peak >> 20} MiB" for peak in (second_peak, first_peak))
    verdicts = [
        Verdict("culprit", str(found), "", "", f"{culprit}, data", found == [([culprit], "data")]),
        Verdict("the same verdict", "", "", "", "", report["verdict"] == first["verdict"]),
        Verdict("time", *times, f"{gain:.1f}x", "8x", gain >= 8),
        Verdict("peak memory", *peaks, "", "2 GiB", max(first_peak, second_peak) < 2 * GIB),
    ]
    print(report["verdict"]["summary"])
    return show(f"{options.ranks:,} ranks, {events:,} events", "the first report", verdicts)


def count_events(path: Path) -> int:
    with ranktape.open(path) as run:
        tables = ("ranges", "kernels", "memops")
        return sum(run.sql(f"select count(*) from {it}").fetchall()[0][0] for it in tables)


if __name__ == "__main__":
    sys.exit(main())
