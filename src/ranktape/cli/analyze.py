"""Check nsys's rules: blocking copies, synchronisation, and idle GPUs.

examples:
  ranktape analyze report1.nsys-rep
  ranktape analyze -r gpu_gaps:gap=20:rows=5 --per-rank traces/
"""

import argparse

from ranktape.cli.tabulate import add_table_options, run_tables
from ranktape.compat.nsys.catalog import RULES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_table_options(parser, "rule", RULES)


def run(options: argparse.Namespace) -> int:
    return run_tables(options, "rule", RULES, [rule.name for rule in RULES])
