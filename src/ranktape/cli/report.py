"""Say which rank is slow or stuck, what it costs and why, and where the time goes.

examples:
  ranktape report run.ranktape
  ranktape report run.ranktape --format json -o report.json
  ranktape report run.ranktape -o report.html
"""

import argparse
import sys

from ranktape.cli.options import (
    add_input_options,
    add_output_options,
    add_rules,
    add_step_range,
    count,
    say_caveats,
    wants_page,
    write_answer,
    write_page,
)
from ranktape.cli.resources import add_resource_options, workers_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_options(parser)
    add_resource_options(parser)
    add_step_range(parser)
    parser.add_argument("--attempt", type=count, help="an attempt's number (default: the last)")
    add_output_options(parser)
    add_rules(parser)
    parser.add_argument(
        "--top",
        type=count,
        default=10,
        metavar="N",
        help="how many operators, ranges and kernels to list (default: 10)",
    )


def run(options: argparse.Namespace) -> int:
    from ranktape.analysis.opening import open_for_analysis
    from ranktape.analysis.report import breakdown_of, report_on
    from ranktape.model.compute.rules import load_rules
    from ranktape.render.progress import ShownProgress
    from ranktape.render.report_text import write_report

    rules = load_rules(options.rules)
    with ShownProgress(sys.stderr) as progress:
        opened = open_for_analysis(
            options.inputs, options.job, options.step_range, progress, workers=workers_from(options)
        )
    with opened:
        with ShownProgress(sys.stderr) as progress:
            progress.begin("Summarising", 0)
            breakdown = breakdown_of(opened, options.attempt)
            report, page = report_on(opened, breakdown, options.top, rules), None
            if wants_page(options):
                from ranktape.render.web.report_page import report_page

                page = report_page(opened, breakdown, report, rules)
        if options.output not in (None, "-") or options.format in ("json", "html"):
            say_caveats(opened)  # the text has them, where it is seen

    if page:
        write_page(options.output, page, beside=options.inputs[0])
    else:
        write_answer(options, report, write_report)
    return 0
