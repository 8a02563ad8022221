"""The lines of a report in each format."""

import html
import itertools
import json
from collections.abc import Iterator
from operator import itemgetter

from ranktape.compat.nsys.answers import Answer
from ranktape.compat.nsys.tables.cells import Cells, cells_of
from ranktape.compat.nsys.tables.style import Style
from ranktape.render.plain import for_spreadsheet_sql, for_terminal_sql
from ranktape.store.run import Run

# nsys indents its tree with dashes. Such a cell is left as it is where it can call nothing.
_HARMLESS_TREE = r"^(--)+(:|[\w:., ]*$)"


def lines_of(
    run: Run, answer: Answer, style: Style, title: str, on_terminal: bool
) -> Iterator[str] | None:
    """Each item ends in a line feed. None if the report has no rows."""
    cells = cells_of(answer, style)
    if style.is_aligned:
        return _aligned(run, answer, cells, style)
    has_header = "nohdr" not in style.switches
    if style.name == "json":
        rows = _rows(run, _json_row(cells), answer.query)
        return rows and itertools.chain(["[", next(rows)[1:]], rows, ["\n]\n"])
    if style.name in ("csv", "tsv"):
        separator = "," if style.name == "csv" else "\t"
        rows = _rows(run, _separated_row(cells, separator, on_terminal), answer.query)
        header = [separator.join(cell.heading for cell in cells) + "\n"] if has_header else []
        return rows and itertools.chain(header, rows)
    rows = _rows(run, _html_row(cells), answer.query)
    headings = "".join(f"<th>{html.escape(cell.heading)}</th>" for cell in cells)
    before = f"<table>\n{f'<thead><tr>{headings}</tr></thead>' if has_header else ''}\n<tbody>\n"
    after = "</tbody>\n</table>\n"
    if style.name == "hdoc":
        title = html.escape(title)
        before = (
            f'<!DOCTYPE html>\n<html lang="en">\n<head><meta charset="UTF-8"><title>{title}</title>'
            f"</head>\n<body>\n<h1>{title}</h1>\n{before}"
        )
        after += "</body>\n</html>\n"
    return rows and itertools.chain([before], rows, [after])


def _rows(run: Run, line: str, query: str) -> Iterator[str] | None:
    def start() -> Iterator[str] | None:
        rows = map(itemgetter(0), run.sql(f"select {line} from ({query})"))
        first = next(rows, None)
        return None if first is None else itertools.chain([first], rows)

    return run.with_spill_limit(start)


def _separated_row(cells: list[Cells], separator: str, on_terminal: bool) -> str:
    def cell(column: Cells) -> str:
        if not column.is_text:
            return column.sql
        text = for_spreadsheet_sql(column.sql)
        if column.heading == "NameTree":
            text = f"if(regexp_matches({column.sql}, '{_HARMLESS_TREE}'), {column.sql}, {text})"
        text = for_terminal_sql(text) if on_terminal else text
        quoted = f"""'"' || replace({text}, '"', '""') || '"'"""
        return f"""if(regexp_matches({column.sql}, '["\\r\\n{separator}]'), {quoted}, {text})"""

    return "concat(" + f", '{separator}', ".join(map(cell, cells)) + ", chr(10))"


def _json_row(cells: list[Cells]) -> str:
    """Each row begins with a comma. As in nsys, an empty cell is an empty string."""
    pairs = [
        f"""'    {json.dumps(cell.heading)}: ', """
        f"""coalesce({f"to_json({cell.sql})::varchar" if cell.is_text else cell.sql}, '""')"""
        for cell in cells
    ]
    return "concat(',\n  {\n', " + ", ',\n', ".join(pairs) + ", '\n  }')"


def _html_row(cells: list[Cells]) -> str:
    def cell(column: Cells) -> str:
        text = for_terminal_sql(column.sql) if column.is_text else column.sql
        for character in "&<>" if column.is_text else "":
            text = f"replace({text}, '{character}', '{html.escape(character)}')"
        return text

    return "concat('<tr><td>', " + ", '</td><td>', ".join(map(cell, cells)) + ", '</td></tr>\n')"


def _aligned(run: Run, answer: Answer, cells: list[Cells], style: Style) -> Iterator[str] | None:
    given = dict(enumerate(style.widths))
    shown = {index: column for index, column in enumerate(cells) if given.get(index) != 0}
    texts = [
        f"coalesce({for_terminal_sql(cell.sql) if cell.is_text else cell.sql}, '') as c{index}"
        for index, cell in shown.items()
    ]
    store = f"create or replace temp table cells as select {', '.join(texts)} from ({answer.query})"
    run.with_spill_limit(lambda: run.sql(store))
    [longest] = run.sql("select max(length(columns(*))) from cells")
    if longest[0] is None:
        return None

    headings, rules, padded = [], [], []
    for (index, column), length in zip(shown.items(), longest, strict=True):
        fitting = min(length, style.widest) if style.widest and column.is_text else length
        width = given.get(index) or max(fitting, len(column.heading))
        heading = (
            column.heading if len(column.heading) <= width else column.heading[: width - 1] + "…"
        )
        headings.append(f"{heading:^{width}}")
        rules.append("-" * width)
        fitted = f"{'rpad' if column.is_text else 'lpad'}(c{index}, {width}, ' ')"
        padded.append(
            f"if(length(c{index}) > {width}, left(c{index}, {width - 1}) || '…', {fitted})"
        )

    is_boxed = style.name == "table"
    left, between, right = ("| ", " | ", " |") if is_boxed else (" ", "  ", "")
    rule = f"+-{'-+-'.join(rules)}-+\n" if is_boxed else f" {'  '.join(rules)}\n"
    header = [(left + between.join(headings) + right).rstrip() + "\n", rule]
    line = f"rtrim(concat('{left}', concat_ws('{between}', {', '.join(padded)}), '{right}'), ' ')"
    rows = map(itemgetter(0), run.sql(f"select {line} || chr(10) from cells"))
    frame = [rule] if is_boxed else []
    return itertools.chain(frame, [] if "nohdr" in style.switches else header, rows, frame)
