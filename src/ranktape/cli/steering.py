"""What `start`, `stop`, `cancel` and `shutdown` share: finding sessions, and telling them."""

import argparse
import os
from pathlib import Path
from typing import Any

from ranktape.app.messages import say
from ranktape.cli.flags.meaning import session_name
from ranktape.cli.options import seconds
from ranktape.record.recorder import find_recorder
from ranktape.runformat.naming import run_folder
from ranktape.util.errors import RanktapeError

_TIMEOUT_S = 15
_TIMEOUT_FOR_FILES_S = 3600


def add_session_options(parser: argparse.ArgumentParser, with_output: bool = True) -> None:
    parser.add_argument(
        "--session", "--session-new", metavar="NAME|ID", help="which one, if there are several"
    )
    parser.add_argument(
        "--all",
        action="store_true",
        help="every session here, and on each node that shares their output or -o",
    )
    parser.add_argument(
        "--timeout",
        type=seconds,
        metavar="SECONDS",
        help=f"how long --all waits for the nodes (default: {_TIMEOUT_S})",
    )
    if with_output:
        parser.add_argument(
            "-o", "--output", metavar="NAME", help="with --all: the job's shared output"
        )


def steer(options: argparse.Namespace, request: dict[str, Any]) -> int:
    find_recorder()  # refuses other systems, on which the imports below would fail
    from ranktape.record import sessions

    if options.all and options.session:
        options.parser.error("give only one of --session and --all")
    if options.all:
        return _steer_all(options, request)
    session = sessions.find_session(session_name(options.session))
    # A stop that was to write exports answers when they are written.
    timeout_s = options.timeout or (_TIMEOUT_FOR_FILES_S if session.has_exports else _TIMEOUT_S)
    answer = sessions.send(session.id, request, timeout_s)
    say(answer["said"].rstrip(".") + ".")
    return int(answer["failed"])


def _steer_all(options: argparse.Namespace, request: dict[str, Any]) -> int:
    from ranktape.record import broadcast, sessions

    named = options.output and run_folder(os.path.abspath(options.output))
    if named and broadcast.members_of(named):
        runs, alone = {named}, []
    else:
        local = sessions.list_sessions()
        if named and request["verb"] != "start":
            local = [session_facts for session_facts in local if session_facts.output == str(named)]
        runs = {
            Path(session_facts.shared_folder)
            for session_facts in local
            if session_facts.shared_folder
        }
        alone = [session_facts for session_facts in local if not session_facts.shared_folder]
    if not runs and not alone:
        where = f"no session uses {named}" if named else "this user has no session on this node"
        raise RanktapeError(f"{where}. Give -o the output that the job was launched with.")

    timeout_s, request = options.timeout or _TIMEOUT_S, request | {"is_broadcast": True}
    answers = [
        answer for run in sorted(runs) for answer in broadcast.send_to_all(run, request, timeout_s)
    ]
    answers += [
        (session_facts.name, sessions.send(session_facts.id, request, timeout_s))
        for session_facts in alone
    ]
    by_answer: dict[tuple[bool, str], list[str]] = {}
    for who, answer in answers:
        key = (
            (bool(answer.get("failed")), str(answer.get("said")))
            if answer
            else (True, f"no answer in {timeout_s:g} s")
        )
        by_answer.setdefault(key, []).append(who)
    for (failed, said), names in sorted(by_answer.items()):
        who = ", ".join(names) if failed else f"{len(names)} of {len(answers)} sessions"
        say(f"{who}: {said.rstrip('.')}.")
    return int(any(failed for failed, _ in by_answer))
