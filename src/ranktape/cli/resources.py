"""The options that say where a run is read, and with how much."""

import argparse

from ranktape.app.messages import say
from ranktape.cli.flags.values import size
from ranktape.cli.options import count
from ranktape.parallel import Resources, Workers
from ranktape.parallel.resources import MIN_MEMORY_BYTES


def _memory(text: str) -> int | None:
    return size(text, MIN_MEMORY_BYTES) or None


def add_resource_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("large runs")
    group.add_argument(
        "--memory-limit",
        type=_memory,
        metavar="SIZE",
        help="such as 2G: use fewer workers, and spill queries to TMPDIR, to stay under it",
    )
    group.add_argument(
        "--workers", type=count, metavar="N", help="how many at once (default: one for each core)"
    )
    group.add_argument(
        "--scheduler", metavar="ADDRESS", help="convert and summarise on this Dask cluster"
    )


def workers_from(options: argparse.Namespace) -> Workers:
    return Workers(Resources(options.memory_limit, options.workers, options.scheduler), say)
