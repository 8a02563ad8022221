"""DLProf's command line: operator reports, tensor cores, advice and TensorBoard.

examples:
  ranktape dlprof --reports=all --iter_start=10 python train.py
  ranktape dlprof --database=nsys_profile.sqlite --reports=summary,detail --formats=csv,json
"""

import argparse
import os
import re
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ranktape.app.dlprof_outputs import FILE_NAMES, Outputs
from ranktape.app.messages import as_typed, say
from ranktape.cli import profile
from ranktape.cli.options import add_rules, boolean, count, seconds
from ranktape.cli.resources import add_resource_options, workers_from
from ranktape.record.recorder import refuse_if_only_reading
from ranktape.runformat.naming import OutputPattern, run_folder

_DLPROFS_OWN = list(FILE_NAMES)[:8]
_MODES = ("simple", "pytorch", "tensorflow", "tensorflow1", "tensorflow2", "tensorrt", "mxnet")
_VERBOSITIES = ("quiet", "minimal", "normal", "detailed", "diagnostic")


def _listed(choices: Sequence[str] = ()) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name.strip() for name in text.split(",") if name.strip()]
        if choices and (unknown := [name for name in names if name.lower() not in choices]):
            raise argparse.ArgumentTypeError(f"expected {', '.join(choices)}, not {unknown[0]!r}")
        return list(dict.fromkeys(name.lower() if choices else name for name in names))

    return parse


def _ranks(text: str) -> tuple[int, ...]:
    return tuple(map(count, _listed()(text)))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ranktape dlprof [options] (COMMAND [ARGUMENT ...] | --database INPUT ...)"

    def add(names: str, metavar: str, help: str, **more: Any) -> None:
        parser.add_argument(*names.split(), metavar=metavar, help=help, **more)

    add_resource_options(parser)
    parser.set_defaults(joined_flags=("--nsys_opts",))

    def switch(names: str, help: str) -> None:
        add(names, "true|false", help, type=partial(boolean, as_in="DLProf"), default=False)

    reports = ("all", "none", *(file_name for file_name in FILE_NAMES if file_name != "model_data"))
    add(
        "--database --nsys_database",
        "INPUT",
        "analyse these, and run nothing",
        nargs="+",
        action="extend",
    )
    add("--reports", "LIST", ", ".join(reports), type=_listed(reports), default=[])
    add("--formats", "LIST", "csv (default), json", type=_listed(("csv", "json")), default=["csv"])
    add("--key_op --key_node", "NAME", "what ends each iteration (default: the job's steps)")
    add("--iter_start", "N", "the first iteration to count, from 0", type=count, default=0)
    add("--iter_stop", "N", "the last one", type=count)
    add("--ranks", "LIST", "report on these ranks only", type=_ranks, default=())
    add("--domains", "LIST", "reports for each of these NVTX domains", type=_listed(), default=[])
    add("--output_path", "FOLDER", "where everything is written (default: here)", default=".")
    add(
        "--profile_name", "NAME", "how the reports' names begin (default: dlprof)", default="dlprof"
    )
    switch("-f --force", "replace files that exist")
    add("--tb_dir", "FOLDER", "for TensorBoard (default: event_files)", default="event_files")
    switch("-b --suppress_tb_files", "write nothing for TensorBoard")
    switch("--dump_model_data", "also list the model's operators, as JSON")
    add_rules(parser)
    add("-y --delay", "SECONDS", "start recording after this long", type=seconds, default=0)
    add(
        "-d --duration", "SECONDS", "record for this long; the job goes on", type=seconds, default=0
    )
    add(
        "--nsys_base_name", "NAME", "the run's name (default: nsys_profile)", default="nsys_profile"
    )
    add("--nsys_opts", "FLAGS", "flags of `ranktape profile`, as --nsys_opts='-t cuda'", default="")
    add(
        "-m --mode",
        "MODE",
        "accepted; the framework is found by itself",
        type=str.lower,
        choices=_MODES,
    )
    add("-v --verbosity", "LEVEL", "quiet prints only errors", type=str.lower, choices=_VERBOSITIES)
    parser.add_argument("-V", "--version", action="store_true", help="show the version")
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(options: argparse.Namespace) -> int:
    if options.version:
        from importlib.metadata import version

        print("ranktape", version("ranktape"))
        return 0
    command = options.command[options.command[:1] == ["--"] :]
    if bool(command) == bool(options.database):
        options.parser.error("give either a command to profile or --database INPUT")
    if command:
        refuse_if_only_reading()
    if options.iter_stop is not None and options.iter_stop < options.iter_start:
        options.parser.error("--iter_stop is before --iter_start")
    _expand_names(options)
    reports = [report for report in options.reports if report not in ("all", "none")]
    outputs = Outputs(
        options,
        [*(_DLPROFS_OWN if "all" in options.reports else []), *reports],
        workers_from(options),
    )
    outputs.check()
    if options.database:
        outputs.write(options.database)
        return 0
    return _around(command, options, outputs)


def _expand_names(options: argparse.Namespace) -> None:
    """Wrappers that each record a run of their own must not share the other names either."""
    names = ("output_path", "profile_name", "tb_dir")
    has_pattern = {
        name: bool(re.search("%[qhp]", getattr(options, name)))
        for name in (*names, "nsys_base_name")
    }
    if has_pattern["nsys_base_name"] and not has_pattern["output_path"]:
        if not has_pattern["profile_name"]:
            options.parser.error(
                "each rank would write the same reports. Leave the pattern out of "
                "--nsys_base_name, for one run of all ranks, or put it in --profile_name too"
            )
        if not has_pattern["tb_dir"]:
            options.tb_dir = os.path.join(options.tb_dir, options.profile_name)
    for name in names:
        pattern = OutputPattern(getattr(options, name), os.environ, os.getpid())
        setattr(options, name, pattern.expanded())


def _around(command: list[str], options: argparse.Namespace, outputs: Outputs) -> int:
    from ranktape.parallel import memory
    from ranktape.record.forked_call import cause_of
    from ranktape.record.job import exit_like

    try:
        flags = shlex.split(options.nsys_opts)
    except ValueError as error:
        options.parser.error(f"--nsys_opts: {error}")
    name = str(
        run_folder(str(Path(str(outputs.folder).replace("%", "%%"), options.nsys_base_name)))
    )
    own = [
        "-o",
        name,
        "-f",
        str(options.force),
        "-y",
        str(options.delay),
        "-d",
        str(options.duration),
    ]
    recorder = type(options.parser)(prog="ranktape profile")
    profile.add_arguments(recorder)
    recorder.set_defaults(parser=recorder)
    recording_options = recorder.parse_args([*own, *flags, "--", *command])
    if recording_options.command != command:
        options.parser.error(f"--nsys_opts holds {recording_options.command[0]}, which is no flag")
    status, finished = profile.record(recording_options)
    if finished:
        memory.fit_address_limit()
        try:
            outputs.write([str(finished)], is_reported=True)
        except Exception as error:
            kept = shlex.quote(as_typed(finished))
            say(f"{cause_of(error)}.\nThe trace is kept. To try again, use --database {kept}")
            status = status or 1
    return exit_like(status)
