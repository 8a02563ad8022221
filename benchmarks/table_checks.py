"""Times the checking of a run's tables for damage, beside a query that sums its ranges."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from distinct_names import cost_of
from stats_against_nsys import RANKTAPE
from verdicts import Verdict, show
from watching import add_folder_option, build_job, working_folder

from ranktape.store.checksums import checks_folder
from ranktape.store.segments import list_segments

_QUERY = "select sum(end_ns - start_ns) from ranges"
_MAX_SHARE = 0.05
_TRIES = 5


def check_s(run: Path, is_first: bool) -> float:
    if is_first:
        shutil.rmtree(checks_folder(), ignore_errors=True)
    began = time.process_time()
    for tables in run.glob("parts/*/tables"):
        if any(segment.damaged_tables for segment in list_segments(tables)[0]):
            sys.exit(f"{tables} is damaged")
    return time.process_time() - began


def median_of(measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(_TRIES))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranges", type=int, default=20_000_000)
    add_folder_option(parser)
    options = parser.parse_args()
    with working_folder(options) as folder:
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        run, job = folder / "checked.ranktape", build_job(folder)
        recording = [*RANKTAPE, "profile", "-o", run, "-f", "true", job, options.ranges]
        subprocess.run(list(map(str, recording)), check=True, capture_output=True)
        query_s = median_of(lambda: cost_of(*RANKTAPE, "sql", _QUERY, run)[0])
        checks = {
            "a day's first check": median_of(lambda: check_s(run, is_first=True)),
            "a later check": median_of(lambda: check_s(run, is_first=False)),
        }
    verdicts = [
        Verdict(
            name,
            f"{1e3 * it:.1f} ms",
            f"{1e3 * query_s:.0f} ms",
            f"{it / query_s:.2%}",
            f"{_MAX_SHARE:.0%}",
            it / query_s < _MAX_SHARE,
        )
        for name, it in checks.items()
    ]
    return show(f"CPU time, {options.ranges:,} ranges", "the query", verdicts)


if __name__ == "__main__":
    sys.exit(main())
