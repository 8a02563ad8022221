"""Kubernetes objects as JSON, in which a field that is not set may be missing or null."""

from typing import Any

Object = dict[str, Any]

# What reading an object of the wrong shape raises.
MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


def mapping(parent: Object, *path: str) -> Object:
    for key in path:
        parent = parent.get(key) or {}
    return parent


def listed(parent: Object, *path: str) -> list[Any]:
    return list(mapping(parent, *path[:-1]).get(path[-1]) or [])


def json_patch(before: Any, after: Any, path: str = "") -> list[Object]:
    """The JSON Patch from `before` to `after`, which may only add or replace."""
    if before == after:
        return []
    if isinstance(before, dict) and isinstance(after, dict):
        steps = []
        for key, value in after.items():
            place = f"{path}/{key.replace('~', '~0').replace('/', '~1')}"
            added = [{"op": "add", "path": place, "value": value}]
            steps += json_patch(before[key], value, place) if key in before else added
        return steps
    if isinstance(before, list) and isinstance(after, list):
        shared = enumerate(zip(before, after, strict=False))
        steps = [step for at, pair in shared for step in json_patch(*pair, f"{path}/{at}")]
        return steps + [
            {"op": "add", "path": f"{path}/-", "value": it} for it in after[len(before) :]
        ]
    return [{"op": "replace", "path": path, "value": after}]
