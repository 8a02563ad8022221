"""Print the variables that make any program record, with no supervisor.

example:
  eval "$(ranktape env -o run)"; python train.py; ranktape report run.ranktape
"""

import argparse
import os
import secrets
import shlex
import sys

from ranktape.app.messages import say
from ranktape.cli.flags.grammar import add_flags
from ranktape.cli.flags.meaning import sources_from
from ranktape.record.filesystems import spool_root_for
from ranktape.record.limits import default_cap, limit_variables, space_share_ppm, tapes_share
from ranktape.record.output import create_run, prove_writable, refusing
from ranktape.record.plan import DEFAULT_OUTPUT
from ranktape.record.recorder import AGENT_FOLDER, find_recorder, preloaded, recording_variables
from ranktape.runformat.identity import identify
from ranktape.runformat.naming import OutputPattern
from ranktape.runformat.part import Part, part_name, spool_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ranktape env [options]"
    add_flags(parser, "env")


def run(options: argparse.Namespace) -> int:
    if options.command:
        options.parser.error(f"unknown argument {options.command[0]}")
    find_recorder()
    sources = sources_from(options)
    pattern = OutputPattern(options.output or DEFAULT_OUTPUT, os.environ, os.getppid())
    for warning in pattern.warnings() + [note.message for note in sources.shortfalls(os.environ)]:
        say(warning)
    folder = create_run(pattern, identify(os.environ))
    spool_root = spool_root_for(folder.resolve())
    token = secrets.token_hex(6)
    if spool_root:
        with refusing(spool_root):
            spool_root.mkdir(parents=True, exist_ok=True)
            prove_writable(spool_root)
        # So that a reader on this node finds the tapes before the first copy is made.
        name = part_name(token)
        with refusing(folder):
            Part(folder / "parts" / name).create(None, spool_folder(spool_root, name))

    variables = recording_variables(os.environ, sources, folder, spool_root)
    variables["RANKTAPE_TOKEN"] = token
    cap = options.max_size
    if cap is None:
        cap = default_cap(os.environ, folder, spool_root)
    variables |= limit_variables(
        tapes_share(cap, os.environ),
        options.keep or 0,
        space_share_ppm(options.max_size, os.environ),
    )
    if options.job_id:
        variables["RANKTAPE_JOB_ID"] = options.job_id
    lines = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
    if libraries := preloaded(sources):
        lines.append(
            f'export LD_PRELOAD="${{LD_PRELOAD:+$LD_PRELOAD:}}"{shlex.quote(":".join(libraries))}'
        )
    if sources.needs_agent:
        # The shell that reads these lines may have another PYTHONPATH than this one.
        lines.append(
            f'export PYTHONPATH={shlex.quote(str(AGENT_FOLDER))}"${{PYTHONPATH:+:$PYTHONPATH}}"'
        )
    sys.stdout.buffer.write(os.fsencode("\n".join(lines) + "\n"))
    return 0
