"""Records the same NVTX loop with ranktape and with nsys, in turn, and compares medians.

Each runs `profile`, which for ranktape writes the page too, and then `stats -r nvtx_sum`.
"""

import argparse
import compileall
import re
import statistics
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from stats_against_nsys import RANKTAPE
from verdicts import Verdict, show
from watching import NSYS_PROFILE, build_job, find_nsys, run_watched

import ranktape


class Outcome(NamedTuple):
    ns_per_range: float
    seconds_to_summary: float  # from the job's last range to the end of `stats`
    stored_bytes: float
    peak_bytes: float


def measure(tool: list[object], profile: list[object], stored: Path, inner_calls: int) -> Outcome:
    recording_log, stats_log = stored.with_name("profile.log"), stored.with_name("stats.log")
    peak = run_watched([*tool, *profile], recording_log)
    peak = max(peak, run_watched([*tool, "stats", "-r", "nvtx_sum", stored], stats_log))
    ended_ns, table = time.time_ns(), stats_log.read_text()
    result = re.search(r"result (\S+) (\d+)", recording_log.read_text())
    rows = [line.replace(",", "").split() for line in table.splitlines() if "op_8" in line]
    if not result or not any(str(inner_calls) in row for row in rows):
        sys.exit(f"no table with all {inner_calls} calls of op_8:\n{table}")
    size = sum(path.stat().st_size for path in (stored, *stored.rglob("*")) if path.is_file())
    return Outcome(float(result[1]), (ended_ns - int(result[2])) / 1e9, size, peak)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranges", type=int, default=5_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    nsys = find_nsys()
    compileall.compile_dir(Path(ranktape.__file__).parent, quiet=1)

    our_rounds, their_rounds = [], []
    for _ in range(options.rounds):
        with TemporaryDirectory() as first, TemporaryDirectory() as second:
            job = [build_job(Path(first)), options.ranges]
            run = Path(first, "run.ranktape")
            profile = ["profile", "-t", "nvtx", "-o", run, *job]
            our_rounds.append(measure([*RANKTAPE], profile, run, options.ranges // 10))
            if not any(Path(first).rglob("*.html")):
                sys.exit("`profile` wrote no page")
            [(clock,)] = ranktape.open(run).sql("select clock from processes")

            report = Path(second, "run.nsys-rep")
            profile = [*NSYS_PROFILE, "-o", report, *job]
            their_rounds.append(measure([nsys], profile, report, options.ranges // 10))

    ours, theirs = (
        Outcome(*map(statistics.median, zip(*rounds, strict=True)))
        for rounds in (our_rounds, their_rounds)
    )

    def times_less(name: str, field: str, unit: str, scale: float, target: int) -> Verdict:
        own, peer = getattr(ours, field) / scale, getattr(theirs, field) / scale
        figures = f"{own:.1f} {unit}", f"{peer:.1f} {unit}", f"{peer / own:.1f}x less"
        return Verdict(name, *figures, f"{target}x", peer / own >= target)

    peak = max(outcome.peak_bytes for outcome in our_rounds)
    memory = f"{peak / 2**20:.0f} MiB", f"{theirs.peak_bytes / 2**20:.0f} MiB"
    verdicts = [
        times_less(
            f"cost per range ({clock})", "ns_per_range", "ns", 1, 10 if clock == "tsc" else 5
        ),
        times_less("last range to the end of stats", "seconds_to_summary", "s", 1, 20),
        times_less("stored size", "stored_bytes", "MB", 1e6, 1),
        Verdict("peak memory", *memory, "", "1 GiB", peak < 2**30),
    ]
    return show(f"{options.ranges:,} ranges", "nsys", verdicts)


if __name__ == "__main__":
    sys.exit(main())
