"""Times the wait from a job's end to its report and page, and the same for a tenth of the job."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from stats_against_nsys import RANKTAPE
from verdicts import Verdict, show
from watching import HERE, add_folder_option, build_job, working_folder

import ranktape


@dataclass(frozen=True)
class Job:
    command: list[object]  # takes the count as its last word
    count: int
    counted: str  # a query that must give the count


def waits_after(job: Job, count: int, run: Path) -> tuple[float, float]:
    """Until the report is printed, and until the command has ended."""
    command = [*RANKTAPE, "profile", "-o", run, "-f", "true", *job.command, count]
    with subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    ) as process:
        lines = [(time.time(), line) for line in process.stdout or ()]
    exited = time.time()
    ended = next(int(line.split()[1]) / 1e9 for _, line in lines if line.startswith("ended "))
    said = [at for at, line in lines if line.startswith("Top ranges")]
    with ranktape.open(run) as opened:
        [(found,)] = opened.sql(job.counted)
    if found != count or not said:
        sys.exit(f"the run has {found} of {count}:\n{''.join(line for _, line in lines)}")
    return said[0] - ended, exited - ended


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranges", type=int, default=50_000_000, help="0 leaves that job out")
    parser.add_argument("--steps", type=int, default=6_000, help="likewise")
    add_folder_option(parser)
    options, verdicts = parser.parse_args(), []
    with working_folder(options) as folder:
        jobs = {
            "NVTX ranges": Job(
                [build_job(folder, "paced_ranges")],
                options.ranges,
                "select count(*) from ranges where kind = 'nvtx'",
            ),
            "PyTorch steps": Job(
                [sys.executable, HERE / "paced_training.py"],
                options.steps,
                "select count(*) // 2 from steps where collective_ns > 0",
            ),
        }
        for name, job in jobs.items():
            if not job.count:
                continue
            run = folder / "paced.ranktape"
            tenths = [waits_after(job, job.count // 10, run) for _ in range(3)]
            whole = waits_after(job, job.count, run)
            for place, measure in enumerate(("to the report", "to the exit")):
                tenth = statistics.median(waits[place] for waits in tenths)
                growth, times = whole[place] / tenth, (f"{s:.1f} s" for s in (whole[place], tenth))
                label = f"{job.count:,} {name}, {measure}"
                verdicts.append(Verdict(label, *times, f"{growth:.1f}x", "2x", growth <= 2))
    return show("the whole job", "a tenth", verdicts)


if __name__ == "__main__":
    sys.exit(main())
