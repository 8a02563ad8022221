"""A result's first rows, for a notebook."""

from html import escape
from typing import Any

MAX_ROWS = 20
_LONGEST_CELL = 200


def rows_html(columns: list[str], rows: list[tuple[Any, ...]]) -> str:
    """A row beyond `MAX_ROWS` only tells that there are more."""
    head = "".join(f"<th>{escape(column)}</th>" for column in columns)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows[:MAX_ROWS])
    more = f"<p>The first {MAX_ROWS} rows.</p>" if len(rows) > MAX_ROWS else ""
    # The classes keep a notebook from typesetting what stands between dollar signs.
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{more}</div>'


def _cell(value: object) -> str:
    text = "NULL" if value is None else str(value)
    side = "left" if isinstance(value, str | list) else "right"
    shown = text[:_LONGEST_CELL] + ("…" if len(text) > _LONGEST_CELL else "")
    return f'<td style="text-align: {side}">{escape(shown)}</td>'
