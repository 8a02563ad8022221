"""End a session's recording. The job goes on, and `start` may follow again.

example:
  ranktape stop --session train --keep 30
"""

import argparse

from ranktape.cli.flags.values import duration
from ranktape.cli.steering import add_session_options, steer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_session_options(parser)
    parser.add_argument(
        "--keep", type=duration, default=0, metavar="TIME", help="keep only so much before now"
    )


def run(options: argparse.Namespace) -> int:
    return steer(options, {"verb": "stop", "keep_s": options.keep})
