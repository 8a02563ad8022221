"""Print nsys's reports, on any input and over all its ranks.

examples:
  ranktape stats rank*.nsys-rep
  ranktape stats -r cuda_gpu_kern_sum:base --per-rank -f csv traces/
"""

import argparse

from ranktape.cli.tabulate import add_table_options, run_tables
from ranktape.compat.nsys.catalog import DEFAULT_REPORTS, REPORTS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_options(parser, "report", REPORTS)


def run(options: argparse.Namespace) -> int:
    return run_tables(options, "report", REPORTS, DEFAULT_REPORTS)
