"""Query a run's tables with DuckDB's SQL.

examples:
  ranktape sql "select rank, avg(data_ns) / 1e6 as ms from steps group by rank" run.ranktape
  ranktape sql "describe ranges" run.ranktape
"""

import argparse
import contextlib
import itertools
import os
import sys

from ranktape.app.messages import say_caveats
from ranktape.cli.options import add_input_options, add_step_range
from ranktape.cli.resources import add_resource_options, workers_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUERY", help="the query; `show tables` lists the tables")
    add_input_options(parser)
    add_resource_options(parser)
    add_step_range(parser)
    parser.add_argument("-f", "--format", choices=("table", "csv", "json"), default="table")


def run(options: argparse.Namespace) -> int:
    from ranktape.app.opening import open_for_queries
    from ranktape.render.progress import ShownProgress
    from ranktape.render.rows import WRITERS

    query = options.query.removeprefix("\ufeff")  # as from "$(cat query.sql)"
    if not query.strip():
        options.parser.error("the query is empty")
    if os.path.exists(query) and not os.path.exists(options.inputs[-1]):
        options.parser.error("the query comes first, then the inputs")
    with contextlib.ExitStack() as stack:
        with ShownProgress(sys.stderr) as progress:
            opened = stack.enter_context(
                open_for_queries(
                    options.inputs,
                    options.job,
                    options.step_range,
                    progress,
                    workers=workers_from(options),
                )
            )
        say_caveats(opened)
        with ShownProgress(sys.stderr) as progress:
            progress.begin("Querying", 0)
            result = opened.sql(query)
            rows = iter(result)
            first = list(itertools.islice(rows, 1))
        if result.columns:
            WRITERS[options.format](result.columns, itertools.chain(first, rows), sys.stdout)
    return 0
