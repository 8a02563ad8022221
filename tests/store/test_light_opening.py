"""A converted run is queried without the libraries that take longest to load."""

import sys

from support.commands import run, unreported
from support.runs import value


def test_stats_on_a_converted_run_loads_neither_arrow_nor_numpy(emit):
    unreported(emit, "push", "work", "pop")
    assert value("select count(*) from ranges") == 1
    script = """
import sys
from ranktape.cli.main import main
main(["stats", "-r", "nvtx_sum", "run.ranktape"])
print(*sys.modules)
"""
    words = set(run(sys.executable, "-c", script).stdout.split())

    assert ":work" in words
    assert not {"numpy", "pyarrow"} & words
