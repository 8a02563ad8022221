"""Reads `profile`'s flags from the text of an annotation or of the chart's values."""

import argparse
from dataclasses import replace
from typing import NoReturn

from ranktape.cli.flags.grammar import Parser, add_flags, typed_flags
from ranktape.cli.flags.meaning import collecting_from, sources_from
from ranktape.cli.flags.monitored import monitored_from
from ranktape.cli.flags.words import split_words
from ranktape.kube.settings import ParsedFlags
from ranktape.record.plan import CollectionOptions
from ranktape.util.errors import RanktapeError


class _Parser(Parser):
    def error(self, message: str) -> NoReturn:
        raise RanktapeError(f"in `flags`, {message}. See `ranktape profile --help`.")


def read_flags(text: str, monitors: bool = False) -> ParsedFlags:
    """The text may begin with `profile` or `launch`, as NVIDIA's injector has it."""
    parser = _Parser()
    try:
        words = split_words(text)
    except ValueError as error:
        parser.error(str(error).lower())
    words = words[1:] if words[:1] in (["nsys"], ["ranktape"]) else words
    command = words.pop(0) if words[:1] in (["profile"], ["launch"]) else "profile"
    add_flags(parser, command)
    flags, job = typed_flags(parser, command, words)
    # It would read the webhook's own files.
    if stray := job or [flag for flag in flags if flag.startswith(("--help", "--command-file"))]:
        parser.error(
            f"{stray[0].partition('=')[0]} has no place" + ("; give no command" if job else "")
        )
    options = parser.parse_args(flags, argparse.Namespace(parser=parser))
    collecting, full_steps = (
        monitored_from(options) if monitors else (collecting_from(options), (0, 0))
    )
    collecting = for_pods(collecting, options.kill is not None)
    if command == "launch" and not monitors:
        collecting = replace(collecting, starts_later=True, delay_s=0)
    variables = {name: value for given in options.env_var or () for name, value in given.items()}
    collecting = replace(collecting, named_range=options.nvtx_capture)
    return ParsedFlags(
        collecting,
        sources_from(options),
        variables,
        options.job_id,
        full_steps,
        options.stall_after,
    )


def for_pods(asked: CollectionOptions, kills: bool = False) -> CollectionOptions:
    lacking = {
        "--kill: a pod is never signalled": kills,
        "--sample: the sidecar cannot see the job's processes": asked.cpu_hz,
        "--cpuctxsw: the sidecar cannot see the job's processes": asked.context_switches,
        "--stats, --export: use `ranktape stats` and `export` on the collected run": asked.exports,
    }
    unrecorded = (*asked.unrecorded, *(line for line, is_asked in lacking.items() if is_asked))
    return replace(
        asked, cpu_hz=0, context_switches=False, stats=False, exports=(), unrecorded=unrecorded
    )
