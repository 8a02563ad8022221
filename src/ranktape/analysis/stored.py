"""Reads events through the run's stored summaries, so that a second report does not scan them."""

from typing import Any

from ranktape.store.run import Run


def stored_rows(run: Run, query: str, key: object = None) -> list[tuple[Any, ...]]:
    """Like `Run.stored_sql`, as tuples. `key` is what else the answer depends on."""
    return run.stored("rows", (query, key), lambda: run.sql(query).fetchall())
