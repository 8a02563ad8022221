"""What `stats` and `analyze` share: nsys's lists of reports, formats and outputs."""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from ranktape.app.messages import say, say_caveats
from ranktape.cli.options import add_input_options, boolean
from ranktape.cli.resources import add_resource_options, workers_from
from ranktape.compat.nsys.catalog import OLD_NAMES, ReportKind, Request, parse_request, usage_of
from ranktape.compat.nsys.tables.style import ARGUMENTS, SUFFIXES, Style, parse_style

_TIME_UNITS = {
    "nanoseconds": "ns",
    "nsec": "ns",
    "microseconds": "us",
    "usec": "us",
    "µs": "us",
    "milliseconds": "ms",
    "msec": "ms",
    "seconds": "sec",
}
_NANOSECONDS = {
    "": 1,
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "m": 60 * 10**9,
    "h": 3600 * 10**9,
}
_AMOUNT = r"((?:\d+\.?\d*|\.\d+)(?:e\+?\d+)?)(ns|us|ms|s|m|h|$)"
_LATEST_NS = 1 << 62


def _time_unit(text: str) -> str:
    units = {unit for name, unit in _TIME_UNITS.items() if name.startswith(text.lower())}
    if len(units) != 1:
        raise argparse.ArgumentTypeError(f"expected ns, us, ms or s, not {text!r}")
    return units.pop()


def _window(text: str) -> tuple[int | None, int | None]:
    def nanoseconds(time: str) -> int | None:
        total = sum(float(n) * _NANOSECONDS[unit] for n, unit in re.findall(_AMOUNT, time))
        return round(min(total, _LATEST_NS)) * (-1 if time[0] == "-" else 1) if time else None

    times = text.replace(" ", "").split("/")
    if len(times) != 2 or not all(re.fullmatch(f"(-?({_AMOUNT})+)?", time) for time in times):
        raise argparse.ArgumentTypeError(
            f"expected START/END, as in 1.5s/2s or 300ms/, not {text!r}"
        )
    return nanoseconds(times[0]), nanoseconds(times[1])


class _ListFormats(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        print(f"{', '.join(SUFFIXES)}\nEach takes, after colons, {ARGUMENTS}.")
        parser.exit()


def add_table_options(
    parser: argparse.ArgumentParser, noun: str, kinds: Sequence[ReportKind]
) -> None:
    class ListKinds(argparse.Action):
        def __call__(
            self,
            parser: argparse.ArgumentParser,
            namespace: Any,
            values: Any,
            option_string: Any = None,
        ) -> NoReturn:
            for kind in [kind for kind in kinds if kind.name == values] or kinds:
                old = "".join(
                    f" (or {former})" for former, name in OLD_NAMES.items() if name == kind.name
                )
                print(f"{kind.name}{old}: {kind.title}\n    options: {usage_of(kind)}")
            parser.exit()

    def add_list(short: str, name: str, metavar: str, help: str) -> None:
        parser.add_argument(
            short, f"--{name}", action="append", default=[], metavar=metavar, help=help
        )

    add_input_options(parser)
    add_resource_options(parser)
    add_list("-r", noun, "NAME[:OPTION]", f"the {noun}s, separated by commas")
    add_list("-f", "format", "FORMAT", ", ".join(SUFFIXES) + " (default: column; in a file, csv)")
    add_list(
        "-o", "output", "WHERE", "- (stdout), a base name for files, . (the input's), or @COMMAND"
    )
    parser.add_argument("--per-rank", action="store_true", help="give each rank its own rows")
    parser.add_argument(
        "--timeunit", type=_time_unit, default="ns", metavar="UNIT", help="ns, us, ms or s"
    )
    parser.add_argument(
        "--filter-time",
        type=_window,
        default=(None, None),
        metavar="START/END",
        help="only events in this window, such as 1.5s/2s, from the job's start",
    )
    parser.add_argument(
        "--filter-nvtx",
        metavar="NAME[@DOMAIN][/N]",
        help="only events in this range, in its process",
    )
    for flag, help in (
        ("--force-overwrite", "replace output files that exist"),
        ("--force-export", "convert captures again, even if they are in the cache"),
    ):
        parser.add_argument(flag, type=boolean, default=False, metavar="true|false", help=help)
    parser.add_argument("--sqlite", metavar="PATH", help="also write an SQLite export")
    parser.add_argument("-q", "--quiet", action="store_true", help="say nothing but errors")
    parser.add_argument(f"--help-{noun}s", action=ListKinds, nargs="?", help=f"list the {noun}s")
    parser.add_argument("--help-formats", action=_ListFormats, nargs="?", help="list the formats")


def _items(lists: list[str]) -> list[str]:
    """A blank item repeats the one before it."""
    items: list[str] = []
    for item in ",".join(lists).split(",") if lists else ():
        items.append(item.strip() or "".join(items[-1:]))
    return items


def _matched(
    options: argparse.Namespace, requests: list[Request]
) -> Iterator[tuple[Request, Style, str]]:
    """The lists are matched by position, and the last item of a short one repeats."""
    formats, outputs = _items(options.format) or ["."], _items(options.output) or ["-"]
    if max(len(formats), len(outputs)) > len(requests):
        say("there are more formats or outputs than tables, and the last ones are ignored.")
    for index, request in enumerate(requests):
        typed, output = (items[min(index, len(items) - 1)] for items in (formats, outputs))
        if typed.partition(":")[0] in ("", "."):
            typed = ("column" if output in ("", "-") else "csv") + typed.removeprefix(".")
        yield request, parse_style(typed, options.timeunit), output or "-"


def run_tables(
    options: argparse.Namespace, noun: str, kinds: tuple[ReportKind, ...], defaults: list[str]
) -> int:
    from ranktape.app.opening import open_events
    from ranktape.app.stats_printer import Order, Printer
    from ranktape.compat.nsys.answers import Scope
    from ranktape.importers.discovery import output_stem
    from ranktape.render.progress import ShownProgress

    requests = [
        parse_request(typed, kinds, noun) for typed in _items(getattr(options, noun)) or defaults
    ]
    orders = [Order(*parts) for parts in _matched(options, requests)]
    start_ns, end_ns = options.filter_time
    scope = Scope(options.per_rank, start_ns, end_ns, options.filter_nvtx)
    with ShownProgress(sys.stderr) as progress:
        opened = open_events(
            options.inputs, options.job, progress, options.force_export, workers_from(options)
        )
    with opened:
        say_caveats(opened)
        if options.sqlite and (options.force_export or not Path(options.sqlite).exists()):
            from ranktape.app.exports import export_to
            from ranktape.cli.export import refuse_an_input

            refuse_an_input(Path(options.sqlite), options.inputs)
            export_to(Path(options.sqlite), "sqlite", opened)
        window = {"start": scope.start_ns, "end": scope.end_ns}
        filters = {"nvtx": scope.nvtx} if scope.nvtx else window
        printer = Printer(
            sys.stdout,
            options.quiet,
            options.force_overwrite,
            output_stem(options.inputs[0]),
            [f"{key}={value}" for key, value in filters.items() if value is not None],
        )
        for order in orders:
            with ShownProgress(sys.stderr) as progress:
                lines = printer.prepare(opened, order, scope, progress)
            printer.deliver(order, lines)
    return printer.status
