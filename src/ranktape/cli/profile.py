"""Run a command, record every rank, and print where step time went.

examples:
  ranktape profile -o run torchrun --nproc-per-node 4 train.py
  srun ranktape profile -o run python train.py
"""

import argparse
import contextlib
import os
import shlex
from pathlib import Path

from ranktape.cli import status
from ranktape.cli.export import SUFFIXES
from ranktape.cli.options import boolean, say, seconds, variables
from ranktape.cli.recording_options import add_metrics_options, add_recording_options, sources_from
from ranktape.errors import RanktapeError
from ranktape.record.recorder import find_recorder


def _export_types(text: str) -> list[str]:
    types = [name.strip() for name in text.lower().split(",") if name.strip() != "none"]
    if unknown := [name for name in types if name not in SUFFIXES]:
        raise argparse.ArgumentTypeError(f"expected sqlite, perfetto or none, not {unknown[0]!r}")
    return types


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ranktape profile [options] COMMAND [ARGUMENT ...]"
    add_recording_options(parser)
    parser.add_argument(
        "-f",
        "--force-overwrite",
        type=boolean,
        default=False,
        metavar="true|false",
        help="afterwards, remove earlier finished jobs from the output (default: false)",
    )
    parser.add_argument(
        "-e",
        "--env-var",
        type=variables,
        action="append",
        default=[],
        metavar="A=B,C=D",
        help="set variables for the job",
    )
    parser.add_argument(
        "--stats",
        type=boolean,
        default=False,
        metavar="true|false",
        help="afterwards, print nsys's default reports and write NAME.sqlite",
    )
    parser.add_argument(
        "--export",
        type=_export_types,
        default=[],
        metavar="TYPES",
        help="afterwards, write NAME.sqlite for sqlite and NAME.pftrace for perfetto",
    )
    parser.add_argument(
        "--finish-timeout",
        type=seconds,
        default=60,
        metavar="SECONDS",
        help="longest wait for the report after the job ends (default: 60)",
    )
    add_metrics_options(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the job, with its arguments")


def run(options: argparse.Namespace) -> int:
    if options.gpu_metrics_devices == ("help",):
        return status.list_gpus()
    command = options.command[options.command[:1] == ["--"] :]
    if not command or not command[0]:
        options.parser.error("no command to profile")
    find_recorder()  # refuses other systems, on which the imports below would fail
    from ranktape.cli.finish import discard, finish
    from ranktape.record.bounded import Abandoned, run_bounded
    from ranktape.record.job import exit_like
    from ranktape.record.supervisor import ENDING_SIGNALS, supervise

    extra = {name: value for given in options.env_var for name, value in given.items()}
    if options.job_id:
        extra["RANKTAPE_JOB_ID"] = options.job_id
    recording = supervise(command, options.output, sources_from(options), extra, say)
    if not recording.could_start:
        with contextlib.suppress(Abandoned, OSError):
            run_bounded(lambda: discard(recording), options.finish_timeout)
        return recording.status

    run_name = shlex.quote(_as_typed(recording.part.parents[1]))
    next_command = f"ranktape report {run_name}"
    # As in nsys, --stats also leaves the SQLite file.
    exports = list(dict.fromkeys([*options.export, *["sqlite"] * options.stats]))
    try:
        reported = run_bounded(
            lambda: finish(recording, options.force_overwrite, options.stats, exports),
            options.finish_timeout,
            keep_stderr=True,
            stop_on=ENDING_SIGNALS,
        )
        if reported:
            say(f"the trace is kept. To see this again: {next_command}")
        else:
            say(
                f"the trace is kept. The last rank to end prints the report, or run: {next_command}"
            )
    except (Abandoned, RanktapeError, OSError) as error:
        where = f" (in {recording.spool} until it is copied)" if recording.spool else ""
        for type_ in exports:
            next_command += f"; ranktape export -t {type_} -f true {run_name}"
        cause = str(error) or f"the {'export' if exports else 'report'} was not ready."
        say(f"{cause} The trace is kept{where}. To finish, run: {next_command}")
    return exit_like(recording.status)


def _as_typed(path: Path) -> str:
    try:
        return str(path.relative_to(os.getcwd()))
    except (ValueError, OSError):
        return str(path)
