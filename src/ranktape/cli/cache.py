"""List or clear the tables that captures were converted into.

examples:
  ranktape cache list
  ranktape cache clear --stale
"""

import argparse
import shutil
import sys

from ranktape.app.messages import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    parser.add_argument(
        "--stale", action="store_true", help="only entries whose file has changed or is gone"
    )
    parser.add_argument("-f", "--format", choices=("table", "csv", "json"), default="table")


def run(options: argparse.Namespace) -> int:
    from ranktape.importers.eviction import list_entries
    from ranktape.render.rows import WRITERS
    from ranktape.store.cache import cache_folder

    entries = [
        entry for entry in list_entries() if not options.stale or entry.state in ("changed", "gone")
    ]
    summary = f"{sum(entry.size for entry in entries) / 1e6:,.1f} MB in {cache_folder()}"
    if options.action == "clear":
        for entry in entries:
            shutil.rmtree(entry.folder)
        say(f"removed {summary}")
    else:
        rows = sorted((entry.source, entry.state, entry.size) for entry in entries)
        WRITERS[options.format](["file", "state", "bytes"], rows, sys.stdout)
        sys.stdout.flush()
        say(summary)
    return 0
