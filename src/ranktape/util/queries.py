"""Finds the named .sql files that each package keeps in its `sql` folder."""

import re
from pathlib import Path
from string import Template
from typing import Any

Row = dict[str, Any]  # a query's row, by the names of its columns

_CREATED = re.compile(r"^create [a-z ]*?(?:macro|view) (\w+)", re.MULTILINE)


def load_query(package: str, name: str, **fragments: object) -> str:
    """Each `$name` in `fragments` is pasted in as SQL, so none may come from a trace."""
    path = Path(__file__).parents[1].joinpath(*package.split("."), "sql", f"{name}.sql")
    return Template(path.read_text(encoding="utf-8")).safe_substitute(fragments)


def load_definitions(package: str, name: str, **fragments: object) -> dict[str, str]:
    """The statements of a file that creates macros and views, by the name of what each creates."""
    return {
        created[1]: Template(statement).safe_substitute(fragments)
        for statement in load_query(package, name).split(";\n")
        if (created := _CREATED.search(statement))
    }
