"""Run a command, record every rank, and print where step time went.

examples:
  ranktape profile -o run torchrun --nproc-per-node 4 train.py
  srun ranktape profile -o run --steps 100:110 python train.py
  ranktape profile -o run --keep 60s python train.py
"""

import argparse
from dataclasses import replace
from pathlib import Path

from ranktape.cli import status
from ranktape.cli.flags.grammar import add_flags
from ranktape.cli.flags.meaning import collecting_from, plan_from, sources_from
from ranktape.record.plan import DEFAULT_OUTPUT, CollectionOptions
from ranktape.record.recorder import find_recorder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ranktape profile [options] COMMAND [ARGUMENT ...]"
    add_flags(parser, "profile")


def run(options: argparse.Namespace) -> int:
    return run_job(options, _collecting(options))


def record(options: argparse.Namespace) -> tuple[int, Path | None]:
    """The job's status; and its run, unless another supervisor is left to finish that."""
    return _supervise(options, _collecting(options))


def _collecting(options: argparse.Namespace) -> CollectionOptions:
    collecting = collecting_from(options)
    return replace(collecting, output=collecting.output or DEFAULT_OUTPUT)


def run_job(options: argparse.Namespace, collecting: CollectionOptions) -> int:
    if options.gpu_metrics_devices == ("help",):
        return status.list_gpus()
    job_status, _ = _supervise(options, collecting)
    from ranktape.record.job import exit_like

    return exit_like(job_status)


def _supervise(
    options: argparse.Namespace, collecting: CollectionOptions
) -> tuple[int, Path | None]:
    if not options.command or not options.command[0]:
        options.parser.error("no command to profile")
    plan, sources = plan_from(options, collecting), sources_from(options)
    find_recorder()  # refuses other systems, on which the imports below would fail
    from ranktape.app.profiling import supervise

    extra = {name: value for given in options.env_var or () for name, value in given.items()}
    if options.job_id:
        extra["RANKTAPE_JOB_ID"] = options.job_id
    return supervise(options.command, plan, sources, extra)
