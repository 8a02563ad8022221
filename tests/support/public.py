"""The names that users rely on. `make pin` adds the new ones to the list, and removes none."""

import argparse
import inspect
import tempfile

from simulation import Fault

import ranktape
from ranktape.app.user_run import UserRun
from ranktape.cli.flags.table import flags_of
from ranktape.cli.main import build_parser
from ranktape.compat.nsys import catalog
from ranktape.diagnostics import CATALOG
from ranktape.store.run import Result
from ranktape.store.schema import DERIVED_TABLES, OPERATOR_TABLES, TABLES
from support.commands import ROOT
from support.verdicts import report_on, simulated

PINNED = ROOT / "tests" / "fixtures" / "public.txt"
_METHODS = {
    ("Run", UserRun): "sql report close __enter__ __exit__",
    (
        "Result",
        Result,
    ): """columns __iter__ fetchall fetchone to_pylist to_arrow arrow_batches to_pandas
        to_polars""",
}


def _parameters(function):
    """A positional one has its place too."""
    listed = inspect.signature(getattr(function, "fget", function)).parameters.values()
    return {
        it.name if it.kind is it.KEYWORD_ONLY else f"{place}={it.name}"
        for place, it in enumerate(listed)
        if not it.name.startswith("_")
    }


def _python():
    yield "python ranktape", {*ranktape.__all__, "range"} & set(dir(ranktape))
    for name in ("open", "range"):
        yield f"python ranktape.{name}", _parameters(getattr(ranktape, name))
    for (title, kind), names in _METHODS.items():
        for name in set(names.split()) & set(dir(kind)):
            yield f"python {title}.{name}", _parameters(getattr(kind, name))


def _commands(parser):
    names = set()
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child in action.choices.values():
                yield from _commands(child)
        else:
            names.update(action.option_strings)
            flag = "".join(action.option_strings[-1:])
            names.update(f"{flag}={choice}".lstrip("=") for choice in action.choices or ())
    if command := parser.get_default("flag_command"):
        names.update(name for flag in flags_of(command) for name in flag.names)
    yield parser.prog, names


def _json():
    with tempfile.TemporaryDirectory() as folder:
        fault = Fault("data", (1,), cost=0.5)
        report = report_on(simulated(f"{folder}/run.ranktape", seed=1, ranks=2, fault=fault)[1])
    yield "json report", set(report)
    for key, value in report.items():
        first = value[0] if value and isinstance(value, list) else value
        if isinstance(first, dict):
            yield f"json report.{key}", set(first)


def current():
    tables = (*TABLES, *DERIVED_TABLES, *OPERATOR_TABLES)
    return {
        **dict(_python()),
        **dict(_commands(build_parser())),
        **dict(_json()),
        **{f"table {it.name}": {column.name for column in it.columns} for it in tables},
        "stats reports": {it.name for it in catalog.REPORTS},
        "analyze rules": {it.name for it in catalog.RULES},
        "diagnostic codes": set(CATALOG),
    }


def pinned():
    lines = (line.partition(":") for line in PINNED.read_text().splitlines())
    return {owner: set(names.split()) for owner, _, names in lines}


if __name__ == "__main__":
    before, now = pinned(), current()
    PINNED.write_text(
        "".join(
            " ".join([f"{it}:", *sorted(before.get(it, set()) | now.get(it, set()))]) + "\n"
            for it in sorted(before | now)
        )
    )
