"""What the cause `cpu` adds to `monitor`: at the ends of steps, and in the host sampler."""

import argparse
import ctypes
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from verdicts import Verdict, show

STEP_S, WARM_UP_S, BUDGET = 0.030, 20, 0.0004
EVICTED_BYTES = 32 << 20


def watcher_ns() -> int:
    """The CPU time of the host's sampler, but for its first thread."""
    wrapper = psutil.Process().parent()
    [pid] = [own.pid for own in wrapper.children() if own.cmdline()[-1].endswith("host_sampler")]
    tasks = (task for task in Path(f"/proc/{pid}/task").iterdir() if task.name != str(pid))
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)


def job(seconds: float) -> int:
    """It ends steps that have no update, for which the recorder does nothing else."""
    recorder = ctypes.PyDLL(os.environ["RANKTAPE_RECORDER"])
    recorder.ranktape_start()
    time.sleep(WARM_UP_S)
    memory, costs_ns = ctypes.create_string_buffer(EVICTED_BYTES), []
    began_s, before_ns = time.monotonic(), watcher_ns()
    while (now_s := time.monotonic()) < began_s + seconds:
        ctypes.memset(memory, 1, EVICTED_BYTES)
        time.sleep(max(now_s + STEP_S - time.monotonic(), 0))
        start_ns = time.thread_time_ns()
        recorder.ranktape_end_step()
        costs_ns.append(time.thread_time_ns() - start_ns)
    # Most steps take no reading, so the median is the call's own cost.
    in_job = (sum(costs_ns) - len(costs_ns) * statistics.median(costs_ns)) / 1e9 / seconds
    beside = (watcher_ns() - before_ns) / 1e9 / seconds
    shares = {"in the job": in_job, "beside it": beside, "together": in_job + beside}
    rows = [
        Verdict(name, f"{share:.3%}", "", "", f"{BUDGET:.2%}", share < BUDGET)
        for name, share in shares.items()
    ]
    return show("of a core", "", rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40)
    parser.add_argument("--as-job", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_job:
        return job(options.seconds)
    with TemporaryDirectory() as folder:
        monitor = [sys.executable, "-m", "ranktape", "monitor", "--finish-timeout=0", "-o", "run"]
        own = [sys.executable, os.path.abspath(__file__), "--as-job", *sys.argv[1:]]
        return subprocess.run([*monitor, *own], cwd=folder, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
