"""Writes a query's rows as a table, CSV or JSON."""

import csv
import itertools
import json
import math
from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, TextIO

from rich.cells import cell_len

from ranktape.render.plain import for_spreadsheet, for_terminal

Rows = Iterable[tuple[Any, ...]]

_ROWS_THAT_SET_WIDTHS = 1000
_WIDEST_PADDING = 80


def _as_json_value(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_json_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json_value(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value if value is None or isinstance(value, str | int) else str(value)


def _as_text(value: Any, escape: Callable[[str], str]) -> str:
    if value is None:
        return ""
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return str(value)
    plain = _as_json_value(value)
    return escape(plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False))


def _distinct(columns: list[str]) -> Iterator[str]:
    """A join may give two columns one name, and a JSON object would keep only the last."""
    taken: set[str] = set()
    for column in columns:
        candidates = itertools.chain([column], (f"{column}_{n}" for n in itertools.count(1)))
        name = next(name for name in candidates if name not in taken)
        taken.add(name)
        yield name


def write_json(columns: list[str], rows: Rows, out: TextIO) -> None:
    names = list(_distinct(columns))
    opening = "["
    for row in rows:
        out.write(opening + json.dumps(dict(zip(names, _as_json_value(row), strict=True))))
        opening = ",\n "
    out.write("[]\n" if opening == "[" else "]\n")


class _LineFeeds:
    """csv quotes a carriage return only if lines end in one, so it is taken off here."""

    def __init__(self, out: TextIO) -> None:
        self._out = out

    def write(self, line: str) -> None:
        self._out.write(line[:-2] + "\n")


def write_csv(columns: list[str], rows: Rows, out: TextIO) -> None:
    def on_terminal(text: str) -> str:
        return for_terminal(for_spreadsheet(text))

    escape = on_terminal if out.isatty() else for_spreadsheet
    writer = csv.writer(_LineFeeds(out))
    writer.writerows([_as_text(v, escape) for v in row] for row in itertools.chain([columns], rows))


def write_table(columns: list[str], rows: Rows, out: TextIO) -> None:
    """Never cuts a value, and streams however many rows there are."""
    remaining = iter(rows)
    first_rows = list(itertools.islice(remaining, _ROWS_THAT_SET_WIDTHS))

    def cells(row: Iterable[Any]) -> list[str]:
        return ["NULL" if value is None else _as_text(value, for_terminal) for value in row]

    sample = [cells(row) for row in (columns, *first_rows)]
    widths = [
        min(max(map(cell_len, column)), _WIDEST_PADDING) for column in zip(*sample, strict=True)
    ]
    is_number = [
        any(isinstance(row[index], int | float | Decimal) for row in first_rows)
        for index in range(len(columns))
    ]
    rule = ["-" * width for width in widths]
    for line in itertools.chain([sample[0], rule], sample[1:], map(cells, remaining)):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        padded = (
            g + c if right else c + g for c, g, right in zip(line, gaps, is_number, strict=True)
        )
        out.write("  ".join(padded).rstrip() + "\n")


WRITERS = {"table": write_table, "csv": write_csv, "json": write_json}
