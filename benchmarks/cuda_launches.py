"""The recorder's own cost for a kernel launch, on the doubles, beside its cost for an NVTX range.

Each is the CPU time of all a job's threads, less that of the same job with nothing recorded.
All run on one core, since what a buffer takes to cross between two varies with their placing.
"""

import argparse
import os
import resource
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from verdicts import Verdict, show
from watching import HERE, build_job

import ranktape
from ranktape.record.recorder import CUDA_VARIABLE, NVTX_VARIABLE, find_recorder

sys.path.append(str(HERE.parent / "tests"))
from support.gpu import machine

MAX_TIMES_A_RANGE = 4
MAX_BYTES_PER_RECORD = 0.5  # buffers on their way come to a few MiB either way


def cpu_seconds(
    command: list[object], variables: dict[str, str], expect: str = ""
) -> tuple[float, str]:
    """`expect` is a query that must hold on what was recorded."""
    with TemporaryDirectory() as folder:
        environ = os.environ | variables | {"RANKTAPE_OUTPUT": f"{folder}/run.ranktape"}
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        printed = subprocess.check_output(list(map(str, command)), env=environ, text=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        if expect and ranktape.open(f"{folder}/run.ranktape").sql(expect).fetchall() != [(True,)]:
            sys.exit(f"the run is not whole: {expect}")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, printed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=3_000_000)
    parser.add_argument("--long-run", type=int, default=30_000_000)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    simulated, recorder, count = machine(), str(find_recorder()), options.launches
    launches = simulated.program(HERE / "launches.c")
    idle = simulated.env | {
        CUDA_VARIABLE: str(simulated.program(HERE / "idle_tool.c", "libidle.so"))
    }
    recording = simulated.env | {CUDA_VARIABLE: recorder}

    def added_ns(job: Path, on: dict[str, str], off: dict[str, str]) -> float:
        return 1e9 * (cpu_seconds([job, count], on)[0] - cpu_seconds([job, count], off)[0]) / count

    with TemporaryDirectory() as folder:
        ranges = build_job(Path(folder))
        rounds = [
            (added_ns(launches, recording, idle), added_ns(ranges, {NVTX_VARIABLE: recorder}, {}))
            for _ in range(options.rounds)
        ]
    launch_ns, range_ns = map(statistics.median, zip(*rounds, strict=True))

    whole = (
        f"from kernels select count(end_ns) = {options.long_run} and not exists (from diagnostics)"
    )
    sizes = list(map(int, cpu_seconds([launches, options.long_run], recording, whole)[1].split()))
    growth = max(sizes) - sizes[0]
    ratio = launch_ns / range_ns
    verdicts = [
        Verdict(
            "cost",
            f"{launch_ns:.0f} ns",
            f"{range_ns:.0f} ns",
            f"{ratio:.1f}x",
            f"under {MAX_TIMES_A_RANGE}x",
            ratio < MAX_TIMES_A_RANGE,
        ),
        Verdict(
            f"memory over {options.long_run:,}",
            f"{sizes[0] / 1024:.1f} to {sizes[-1] / 1024:.1f} MiB",
            "",
            f"{growth / 1024:+.1f} MiB at most",
            "flat",
            1024 * growth < MAX_BYTES_PER_RECORD * options.long_run,
        ),
    ]
    return show("a launch and its kernel", "an NVTX range", verdicts)


if __name__ == "__main__":
    sys.exit(main())
