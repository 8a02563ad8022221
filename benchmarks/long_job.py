"""Times each command on a long job of one rank, and on a tenth of it, from their events."""

import argparse
import json
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from large_runs import write_large_run
from stats_against_nsys import GIB, RANKTAPE
from verdicts import Verdict, show
from watching import add_folder_option, forget_summaries, made_once, run_timed, working_folder

import ranktape


def check_report(file: Path, path: Path) -> None:
    """No step and no launch may be left out."""
    with ranktape.open(path) as run:
        [stored] = run.sql("select (select count(*) from steps), (select count(*) from kernels)")
    report = json.loads(file.read_text())
    steps, [gpu] = report["steps"], report["gpu_time"]
    found = steps["timed"] + steps["warm_up"], gpu["whole"]["launches"]
    if found != stored:
        sys.exit(f"the report has {found} steps and launches, of {stored}")


def commands(run: Path, out: Path) -> dict[str, list[object]]:
    def export(type_: str) -> list[object]:
        return ["export", "-t", type_, "-o", out / type_, run]

    return {
        "report": ["report", run, "--format=json", "-o", out / "report.json"],
        "stats": ["stats", run],
        "dlprof": ["dlprof", "--database", run, "--reports=all", "--output_path", out],
        **{f"export -t {it}": export(it) for it in ("sqlite", "perfetto", "tensorboard")},
    }


def measure(name: str, run: Path) -> tuple[float, int]:
    forget_summaries(run)
    with TemporaryDirectory(dir=run.parent) as folder:
        out = Path(folder)
        measured = run_timed([*RANKTAPE, *commands(run, out)[name]], out / "log")
        if name == "report":
            check_report(out / "report.json", run)
    return measured


def main() -> int:
    names = list(commands(Path(), Path()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=50_000_000)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    add_folder_option(parser)
    options, verdicts = parser.parse_args(), []
    with working_folder(options) as folder:
        runs = {it: folder / f"{it}.ranktape" for it in (options.events // 10, options.events)}
        for size, run in runs.items():
            made_once(run, partial(write_large_run, events=size))
        for name in options.only:
            (tenth, its_peak), (whole, peak) = (measure(name, it) for it in runs.values())
            growth, times = whole / tenth, (f"{it:.1f} s" for it in (whole, tenth))
            peaks = (f"{it >> 20} MiB" for it in (peak, its_peak))
            verdicts += [
                Verdict(name, *times, f"{growth:.1f}x", "12x", growth <= 12),
                Verdict("  peak memory", *peaks, "", "1 GiB", max(peak, its_peak) < GIB),
            ]
    return show(f"{options.events:,} events", "a tenth", verdicts)


if __name__ == "__main__":
    sys.exit(main())
