"""End a session's recording and discard it. The job goes on."""

import argparse

from ranktape.cli.steering import add_session_options, steer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_session_options(parser)


def run(options: argparse.Namespace) -> int:
    return steer(options, {"verb": "cancel"})
