"""The heading of each column, and the SQL that gives its cells as text."""

import locale
import re
from dataclasses import dataclass

from ranktape.compat.nsys.answers import Answer
from ranktape.compat.nsys.tables.style import BYTE_UNITS, TIME_UNITS, Style

_HEADING = re.compile(r"(.*?)(?: \((ns|B|B/s|%)\))?")
_TIMESTAMP = re.compile(r"(Start|End)$")


@dataclass(frozen=True)
class Cells:
    heading: str
    sql: str  # null where the cell is empty
    is_text: bool


def cells_of(answer: Answer, style: Style) -> list[Cells]:
    groups_digits = style.is_aligned and "nofmt" not in style.switches and _user_groups_digits()
    found = []
    for column, type_ in answer.columns.items():
        sql, is_text, is_whole = f'"{column}"', type_ == "VARCHAR", "INT" in type_
        name, unit = _HEADING.fullmatch(column).groups()  # type: ignore[union-attr]
        if not is_text:
            unit, size, decimals = _shown_unit(name, unit, style)
            sql = _number(sql, is_whole, size, decimals, "," if groups_digits and unit else "")
        heading = f"{name} ({unit})" if unit and "nohdrunit" not in style.switches else name
        found.append(Cells(heading, sql, is_text))
    return found


def _user_groups_digits() -> bool:
    """Whether the locale writes 1,000, which nsys then does too."""
    try:
        locale.setlocale(locale.LC_NUMERIC, "")
        return locale.localeconv()["thousands_sep"] == ","
    except locale.Error:
        return False
    finally:
        locale.setlocale(locale.LC_NUMERIC, "C")


def _shown_unit(name: str, unit: str | None, style: Style) -> tuple[str | None, int, int]:
    if unit == "ns":
        shown = style.units["ts" if _TIMESTAMP.search(name) else "dur"]
        return shown, *TIME_UNITS[shown]
    if unit in ("B", "B/s"):
        shown = style.units["mem" if unit == "B" else "thru"]
        return shown + unit[1:], *BYTE_UNITS[shown]
    return unit, 1, 1


def _number(sql: str, is_whole: bool, size: int, decimals: int, separator: str) -> str:
    if is_whole and size == 1:
        return f"printf('%{separator}d', {sql})" if separator else f"{sql}::varchar"
    # nsys rounds to a tenth of a nanosecond, halves upwards, before it changes the unit.
    if not is_whole and (size == 1 or (size, decimals) in TIME_UNITS.values()):
        sql = f"round({sql}, 1)"
    return f"printf('%{separator}.{decimals}f', {sql}::double / {size})"
