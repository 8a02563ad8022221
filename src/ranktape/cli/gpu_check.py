"""Test the recorder on this machine's GPU, and write a result to send to the project.

It keeps the GPU busy, so do not run it beside a job. With --quick it takes under five minutes.

examples:
  ranktape gpu-check --python /opt/conda/bin/python
  ranktape gpu-check --quick --keep-runs runs.tar.gz
"""

import argparse
import json
import math
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ranktape.app.messages import say
from ranktape.cli.options import output_path, seconds
from ranktape.cli.status import add_python_option
from ranktape.record.recorder import refuse_if_only_reading
from ranktape.util.errors import RanktapeError

if TYPE_CHECKING:
    from ranktape.check.archive import Archive
    from ranktape.check.environment import Environment

_QUICK_LIMIT_S = 290
_CLOSING_S = 5  # of the limit, to end the last check and write the files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=lambda it: Path(output_path(it)),
        default="gpu-check.json",
        metavar="PATH",
        help="where the result goes (default: %(default)s)",
    )
    add_python_option(parser)
    parser.add_argument(
        "--quick", action="store_true", help="shorten the long checks, and end within five minutes"
    )
    parser.add_argument("--only", metavar="CHECKS", help="run only these, such as kill,hang")
    parser.add_argument(
        "--time-limit",
        type=seconds,
        metavar="SECONDS",
        help=f"leave out the checks that do not fit (default: {_QUICK_LIMIT_S} with --quick)",
    )
    parser.add_argument(
        "--keep-runs",
        type=lambda it: Path(output_path(it)),
        metavar="PATH",
        help="keep the checks' runs and output in this .tar.gz file, of under 16 MiB",
    )


def run(options: argparse.Namespace) -> int:
    limit_s = options.time_limit
    if limit_s is None:
        limit_s = _QUICK_LIMIT_S if options.quick else math.inf
    deadline = time.monotonic() + limit_s - _CLOSING_S
    refuse_if_only_reading()
    from ranktape.check.archive import Archive
    from ranktape.check.hardware import CHECKS, Attempt, Hardware
    from ranktape.check.output import write_checks
    from ranktape.check.summary import summarise
    from ranktape.check.trials import scratch_folder

    names = _chosen(options.only, list(CHECKS))
    _refuse_bad_paths(options.output, options.keep_runs)
    environment = _usable_environment(options, deadline)
    attempts: list[Attempt] = []
    archive = Archive()

    def save(has_ended: bool) -> tuple[dict[str, Any], list[str]]:
        result = summarise(
            environment, attempts, names, options.python, quick=options.quick, has_ended=has_ended
        )
        return result, _write(result, archive, options, has_ended)

    save(has_ended=False)
    say(f"{options.output} is written again after each check.")
    if environment.can_trace_gpu:
        name_width = max(map(len, CHECKS))
        with scratch_folder() as folder:
            hardware = Hardware(environment, options.python, options.quick, folder, deadline)
            for attempt in hardware.attempts(names):
                attempts.append(attempt)
                if attempt.has_run:
                    write_checks([attempt.check], sys.stdout, name_width)
                if options.keep_runs:
                    archive.add(attempt)
                if attempt.has_run:
                    save(has_ended=False)
    result, left_out = save(has_ended=True)

    if result["not_run"]:
        is_late = any(not attempt.has_run for attempt in attempts)
        why = " in the time limit" if is_late else ""
        say(f"not run{why}: {', '.join(result['not_run'])}.")
    if options.keep_runs:
        lack = f" It has no room for all of {', '.join(left_out)}." if left_out else ""
        say(f"the runs are in {options.keep_runs}, which names paths, the host and GPUs.{lack}")
    failed = [it["name"] for it in result["checks"] if it["status"] == "failed"]
    verdict = f"failed: {', '.join(failed)}" if failed else "no check failed"
    say(f"{verdict}. Please attach {options.output} to a report in the project's issue tracker.")
    return 1 if failed else 0


def _chosen(only: str | None, known: list[str]) -> list[str]:
    names = known if only is None else [it.strip() for it in only.split(",")]
    if unknown := [name for name in names if name not in known]:
        raise RanktapeError(f"there is no check {unknown[0]!r}. Choose from {', '.join(known)}.")
    return [name for name in known if name in names]


def _refuse_bad_paths(output: Path, archive: Path | None) -> None:
    for flag, path in (("-o", output), ("--keep-runs", archive)):
        if path and path.is_dir():
            raise RanktapeError(f"{path} is a folder. Give {flag} the name of a file.")
    if archive and archive.resolve() == output.resolve():
        raise RanktapeError(f"the result goes to {output}. Give --keep-runs another path.")


def _usable_environment(options: argparse.Namespace, deadline: float) -> "Environment":
    # Each check is a fork of this process, and would otherwise import these again.
    import ranktape.analysis.analysis  # noqa: F401
    from ranktape.check.environment import check_environment
    from ranktape.check.hardware import CHECKS
    from ranktape.check.isolation import isolated
    from ranktape.check.output import write_checks
    from ranktape.check.trials import TrialFailed

    folder = options.output.absolute().parent
    try:
        environment = isolated(lambda: check_environment(options.python, folder), deadline)
    except TrialFailed as failure:
        raise RanktapeError(
            f"looking at this machine failed: {failure}. Try `ranktape status`, or a longer "
            "--time-limit."
        ) from None
    write_checks(environment.checks, sys.stdout, max(map(len, CHECKS)))
    if not environment.gpus and not environment.can_trace_gpu:
        raise RanktapeError("there is no usable GPU here, so nothing was checked.")
    return environment


def _write(
    result: dict[str, Any], archive: "Archive", options: argparse.Namespace, has_ended: bool
) -> list[str]:
    """Returns the runs for which the archive has no room."""
    from ranktape.render.files import replacing

    def is_due(path: Path) -> bool:
        """What is no file, such as /dev/stdout, cannot be replaced, and is written once."""
        return has_ended or path.is_file() or not path.exists()

    text = (json.dumps(result, indent=2) + "\n").encode()
    if is_due(options.output):
        with replacing(options.output) as draft:
            draft.write_bytes(text)
    if options.keep_runs and is_due(options.keep_runs):
        with replacing(options.keep_runs, flag="--keep-runs") as draft:
            return archive.write(draft, text)
    return []
