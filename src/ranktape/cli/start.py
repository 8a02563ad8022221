"""Begin recording in a session that `launch` or `profile` made.

examples:
  ranktape start -o run
  ranktape start --all -o /shared/run --steps 1000:1010
"""

import argparse
import os
from dataclasses import asdict, replace

from ranktape.app.messages import say
from ranktape.cli.flags.grammar import add_flags
from ranktape.cli.flags.meaning import collecting_from
from ranktape.cli.steering import add_session_options, steer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ranktape start [options]"
    add_session_options(parser, with_output=False)
    add_flags(parser, "start")


def run(options: argparse.Namespace) -> int:
    if options.command:
        options.parser.error(f"unknown argument {options.command[0]}; `launch` takes the command")
    collecting = collecting_from(options)
    for line in collecting.unrecorded:
        say(line)
    # The session expands the name's patterns, but is in a folder of its own.
    output = options.output and os.path.join(os.getcwd().replace("%", "%%"), options.output)
    wanted = replace(collecting, output=output, starts_later=False, unrecorded=())
    return steer(options, {"verb": "start", "options": asdict(wanted)})
