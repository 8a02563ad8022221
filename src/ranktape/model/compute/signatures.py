"""One call of an operator, as `ranges` describes it."""

import json
from typing import Any, NamedTuple

Shape = tuple[int, ...]


class Signature(NamedTuple):
    """The bare operator name, and the JSON texts of its row in `ranges`."""

    name: str
    shapes: str | None = None
    dtypes: str | None = None
    arguments: str | None = None


class UnknownError(Exception):
    """The signature lacks what a formula needs, or contradicts itself."""


def require(condition: object) -> None:
    if not condition:
        raise UnknownError


def items(text: str | None) -> list[Any]:
    """A JSON list's items. Anything else has none."""
    try:
        found = json.loads(text) if text else None
    except (ValueError, TypeError, RecursionError):
        return []
    return found if isinstance(found, list) else []


def item(values: list[Any], index: int) -> Any:
    return values[index] if index < len(values) else None


def sizes(value: Any) -> Shape:
    """A list of sizes, which must not be empty."""
    require(isinstance(value, list) and 0 < len(value) <= 8)
    require(all(type(size) is int and 0 <= size < 1 << 63 for size in value))
    return tuple(value)


def shapes_at(signature: Signature, *indexes: int) -> list[Shape]:
    shapes = items(signature.shapes)
    return [sizes(item(shapes, index)) for index in indexes]
