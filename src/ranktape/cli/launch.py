"""Run a command, and record nothing until `ranktape start`.

examples:
  ranktape launch python train.py & sleep 60; ranktape start -o run; sleep 10; ranktape stop
  srun ranktape launch -o /shared/run python train.py      # then: start --all -o /shared/run
"""

import argparse
from dataclasses import replace

from ranktape.cli.flags.grammar import add_flags
from ranktape.cli.flags.meaning import collecting_from
from ranktape.cli.profile import run_job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ranktape launch [options] COMMAND [ARGUMENT ...]"
    add_flags(parser, "launch")


def run(options: argparse.Namespace) -> int:
    # As in nsys, the range may be named here and asked for by `start -c nvtx`.
    collecting = collecting_from(options)
    unrecorded = tuple(
        line for line in collecting.unrecorded if not line.startswith("--nvtx-capture")
    )
    waiting = replace(collecting, starts_later=True, delay_s=0, unrecorded=unrecorded)
    return run_job(options, replace(waiting, named_range=options.nvtx_capture))
