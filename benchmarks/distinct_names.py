"""Profiles a job whose every range has a name of its own, up to its report and page."""

import argparse
import os
import subprocess
import sys

from stats_against_nsys import RANKTAPE
from verdicts import Verdict, show
from watching import add_folder_option, build_job, working_folder

import ranktape

_JOB = """
import nvtx, sys
for i in range(int(sys.argv[1])):
    nvtx.push_range("sample_%x_%dq" % (i * 2654435761, i))
    nvtx.pop_range()
"""
_MAX_MIB, _MAX_CPU_S = 500, 10


def cost_of(*command: object) -> tuple[float, float]:
    """The CPU seconds of all its processes, and the MiB of the largest."""
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} ended with {os.waitstatus_to_exitcode(status)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--names", type=int, default=1_000_000)
    add_folder_option(parser)
    options = parser.parse_args()
    job = [sys.executable, "-c", _JOB, options.names]
    with working_folder(options) as folder:
        run = folder / "names.ranktape"
        idle = build_job(folder, "idle_nvtx", "-shared", "-fPIC")
        bare_s, bare_mib = cost_of("env", f"NVTX_INJECTION64_PATH={idle}", *job)
        cpu_s, mib = cost_of(*RANKTAPE, "profile", "-o", run, "-f", "true", *job)
        with ranktape.open(run) as opened:
            [(found,)] = opened.sql("select count(distinct name) from ranges where kind = 'nvtx'")
        if found != options.names or not (run / "report.html").exists():
            sys.exit(f"the run has {found} of {options.names} names, or no page")
    verdicts = [
        Verdict(
            "CPU", f"{cpu_s:.1f} s", f"{bare_s:.1f} s", "", f"{_MAX_CPU_S} s", cpu_s < _MAX_CPU_S
        ),
        Verdict(
            "peak memory",
            f"{mib:.0f} MiB",
            f"{bare_mib:.0f} MiB",
            "",
            f"{_MAX_MIB} MiB",
            mib < _MAX_MIB,
        ),
    ]
    return show(f"{options.names:,} names", "an idle tool", verdicts)


if __name__ == "__main__":
    sys.exit(main())
