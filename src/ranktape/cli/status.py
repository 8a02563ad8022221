"""Check, before a long job, that this machine can record it.

examples:
  ranktape status -o /scratch/runs
  ranktape status --require-gpu && ranktape profile -o run python train.py
"""

import argparse
import json
import os
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

from ranktape.app.messages import say
from ranktape.record.recorder import refuse_if_only_reading
from ranktape.util.errors import RanktapeError


def _program(text: str) -> str:
    if not (path := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no program; give the path of a Python")
    return os.path.abspath(path)


def add_python_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--python",
        type=_program,
        default=sys.executable,
        metavar="PATH",
        help="the job's Python, if it is not ranktape's own",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-e", "--environment", "--all", action="store_true", help="as in nsys; changes nothing"
    )
    parser.add_argument("-f", "--format", choices=("text", "json"), default="text")
    parser.add_argument(
        "-o", "--output", default=".", metavar="NAME", help="where the run will go (default: here)"
    )
    add_python_option(parser)
    parser.add_argument(
        "--require-gpu", action="store_true", help="exit with 1 unless GPU tracing works"
    )


def run(options: argparse.Namespace) -> int:
    refuse_if_only_reading()
    from ranktape.check.environment import check_environment
    from ranktape.check.output import write_checks

    environment = check_environment(options.python, Path(os.path.abspath(options.output)))
    if options.format == "json":
        print(
            json.dumps({"gpu_tracing": environment.can_trace_gpu, **asdict(environment)}, indent=2)
        )
    else:
        write_checks(environment.checks, sys.stdout)
    if options.require_gpu and not environment.can_trace_gpu:
        say("GPU tracing would not work here.")
        return 1
    return 0


def list_gpus() -> int:
    """For `profile --gpu-metrics-devices help`."""
    refuse_if_only_reading()
    from ranktape.check.environment import describe_gpu, probe_gpus
    from ranktape.diagnostics import Diagnostic
    from ranktape.render.plain import for_terminal

    nvml = probe_gpus()
    if "failure" in nvml:
        note = Diagnostic(nvml["failure"][0])
        raise RanktapeError(f"{note.message}. {note.explanation.remedy}")
    for gpu in nvml["gpus"]:
        print(for_terminal(f"{gpu['number']}: {describe_gpu(gpu)}, {gpu['uuid']}"))
    return 0
