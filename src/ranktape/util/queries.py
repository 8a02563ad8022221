"""Finds the named .sql files that each package keeps in its `sql` folder."""

from pathlib import Path
from string import Template
from typing import Any

Row = dict[str, Any]  # a query's row, by the names of its columns


def load_query(package: str, name: str, **fragments: object) -> str:
    """Each `$name` in `fragments` is pasted in as SQL, so none may come from a trace."""
    path = Path(__file__).parents[1].joinpath(*package.split("."), "sql", f"{name}.sql")
    return Template(path.read_text(encoding="utf-8")).safe_substitute(fragments)
