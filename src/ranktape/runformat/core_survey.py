"""The metrics of a process that waits for a core. docs/queries.md gives their meanings."""

from typing import NamedTuple

PREFIX = "Cores: "


class Figure(NamedTuple):
    metric: str
    unit: str


FIGURES = {
    key: Figure(PREFIX + key.replace("_", " "), unit)
    for key, unit in {
        **dict.fromkeys(("online", "allowed", "busy", "used", "awaited"), "cores"),
        **dict.fromkeys(("used_by_children", "quota"), "cores"),
        **dict.fromkeys(("first", "threads", "children"), ""),
        "throttled": "%",
    }.items()
}
