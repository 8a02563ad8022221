"""Summarise a run: each rank's state and step time, top operators, diagnostics.

examples:
  ranktape report run.ranktape
  ranktape report run.ranktape --format json -o report.json
"""

import argparse
import io
import json
import sys
from pathlib import Path

from ranktape.cli.options import add_input_options
from ranktape.errors import RanktapeError


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_options(parser)
    parser.add_argument("--attempt", type=_count, help="an attempt's number (default: the last)")
    parser.add_argument("-f", "--format", choices=("text", "json"), default="text")
    parser.add_argument("-o", "--output", metavar="PATH", help="write to PATH, not to stdout")
    parser.add_argument(
        "--top",
        type=_count,
        default=10,
        metavar="N",
        help="how many operators, ranges and kernels to list (default: 10)",
    )


def run(options: argparse.Namespace) -> int:
    from ranktape.analysis.report import build_report
    from ranktape.ingest.inputs import open_inputs
    from ranktape.present.progress import ShownProgress
    from ranktape.present.report_text import write_report

    with (
        ShownProgress(sys.stderr) as progress,
        open_inputs(options.inputs, options.job, progress) as opened,
    ):
        progress.begin("Summarising", 0)
        report = build_report(opened, options.attempt, options.top)

    for_file = io.StringIO()
    out = sys.stdout if options.output in (None, "-") else for_file
    if options.format == "json":
        out.write(json.dumps(report, indent=2) + "\n")
    else:
        write_report(report, out)
    if out is for_file:
        try:
            Path(options.output).write_text(for_file.getvalue(), encoding="utf-8")
        except OSError as error:
            raise RanktapeError(
                f"cannot write {options.output}: {error.strerror}. Give -o another path."
            ) from None
    return 0
