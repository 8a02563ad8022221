"""Times `report` beside HolisticTraceAnalysis, on 64 simulated ranks' PyTorch traces."""

import argparse
import json
import os
import shutil
import sys

from simulation import Fault, Spec, simulate, write_kineto
from stats_against_nsys import RANKTAPE
from verdicts import Verdict, show
from watching import HERE, add_folder_option, made_once, run_timed, working_folder

CULPRIT = 41
SPEC = Spec(ranks=64, layers=24, steps=104, fault=Fault("data", (CULPRIT,), delay_ms=40))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_folder_option(parser)
    options, python = parser.parse_args(), HERE.parent / ".peers/hta/bin/python"
    if not python.exists():
        sys.exit("HTA is needed: run .ci/install-peers hta")
    with working_folder(options) as folder:
        traces, out, log = folder / "traces", folder / "report.json", folder / "log"
        made_once(traces, lambda draft: write_kineto(simulate(SPEC), draft))
        size = sum(it.stat().st_size for it in traces.iterdir())
        os.environ["XDG_CACHE_HOME"] = str(folder / "cache")
        shutil.rmtree(folder / "cache", ignore_errors=True)
        command = [*RANKTAPE, "report", traces, "--format=json", "-o", out]
        (cold, cold_peak), (warm, warm_peak) = (run_timed(command, log) for _ in range(2))
        if [it["ranks"] for it in json.loads(out.read_text())["findings"]] != [[CULPRIT]]:
            sys.exit("the report names the wrong ranks")
        theirs, their_peak = run_timed([python, HERE / "hta_breakdowns.py", traces], log)

    def timed(measure: str, seconds: float, target: int) -> Verdict:
        ratio = theirs / seconds
        times = f"{seconds:.1f} s", f"{theirs:.0f} s"
        return Verdict(measure, *times, f"{ratio:.1f}x", f"{target}x", ratio >= target)

    peak = max(cold_peak, warm_peak)
    share, peaks = peak / their_peak, (f"{it >> 20} MiB" for it in (peak, their_peak))
    verdicts = [
        timed("from cold", cold, 5),
        timed("converted", warm, 50),
        Verdict("peak memory", *peaks, f"{share:.2f} of it", "0.25", share <= 0.25),
    ]
    return show(f"{SPEC.ranks} traces, {size / 1e9:.2f} GB", "HTA", verdicts)


if __name__ == "__main__":
    sys.exit(main())
