"""List this user's sessions on this node.

example:
  ranktape sessions list
"""

import argparse
import json
import time

from ranktape.cli.options import boolean
from ranktape.record.recorder import find_recorder
from ranktape.render.plain import for_terminal

_LINE = "{id:>10} {time:>10} {state:>20} {launch:>6} {name}"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list",), default="list")
    parser.add_argument(
        "-f", "--output-format", "--format", choices=("plain", "json"), default="plain"
    )
    parser.add_argument("-p", "--show-header", type=boolean, default=True, metavar="true|false")


def run(options: argparse.Namespace) -> int:
    find_recorder()  # refuses other systems
    from ranktape.record.sessions import list_sessions

    rows = []
    for session_facts in list_sessions():
        minutes, seconds = divmod(max(time.time_ns() - session_facts.start_ns, 0) // 10**9, 60)
        age = (f"{minutes // 60}:" if minutes >= 60 else "") + f"{minutes % 60:02}:{seconds:02}"
        facts = {
            "id": session_facts.id,
            "time": age,
            "state": session_facts.state,
            "launch": 1,
            "name": session_facts.name,
        }
        rows.append(facts | {"command": session_facts.command, "output": session_facts.output})
    if options.output_format == "json":
        print(json.dumps(rows, indent=2))
        return 0
    header = {name: name.upper() for name in ("id", "time", "state", "launch", "name")}
    for row in [header] * options.show_header + rows:
        print(for_terminal(_LINE.format(**row)))
    return 0
