"""End a session, and keep what it has recorded. The job goes on unless --kill is given."""

import argparse

from ranktape.cli.flags.values import kill_signal
from ranktape.cli.steering import add_session_options, steer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_session_options(parser)
    parser.add_argument(
        "--kill",
        type=kill_signal,
        default=-1,
        metavar="SIGNAL",
        help="sigterm, sigkill, a number or none (default: the launch's)",
    )


def run(options: argparse.Namespace) -> int:
    return steer(
        options, {"verb": "shutdown"} | ({"signal": options.kill} if options.kill != -1 else {})
    )
