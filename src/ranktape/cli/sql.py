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

from ranktape.cli.options import add_input_options, say

# An answer looks whole even when it is not, so these are said beside it.
_CAVEATS = """
    select min(message), min(remedy) from diagnostics
    where severity = 'error' or code = 'other_jobs' group by code order by code
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("query", metavar="QUERY", help="the query; `show tables` lists the tables")
    add_input_options(parser)
    parser.add_argument("-f", "--format", choices=("table", "csv", "json"), default="table")


def run(options: argparse.Namespace) -> int:
    from ranktape.ingest.inputs import open_inputs
    from ranktape.present.plain import for_terminal
    from ranktape.present.progress import ShownProgress
    from ranktape.present.rows import WRITERS

    query = options.query.lstrip("\ufeff")
    if not query.strip():
        options.parser.error("the query is empty")
    if os.path.exists(query) and not os.path.exists(options.inputs[-1]):
        options.parser.error("the query comes first, then the inputs")
    with contextlib.ExitStack() as stack:
        with ShownProgress(sys.stderr) as progress:
            opened = stack.enter_context(open_inputs(options.inputs, options.job, progress))
            caveats = opened.sql(_CAVEATS).fetchall()
            progress.begin("Querying", 0)
            result = opened.sql(query)
            rows = iter(result)
            first = list(itertools.islice(rows, 1))
        for message, remedy in caveats:
            say(for_terminal(f"{message}. {remedy}"))
        if result.columns:
            WRITERS[options.format](result.columns, itertools.chain(first, rows), sys.stdout)
    return 0
