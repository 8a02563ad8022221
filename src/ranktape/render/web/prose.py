"""Finds the code in a sentence of the report."""

import re
from collections.abc import Iterator

# Such as `Model.forward (train.py:12)`.
_SOURCE_LINE = re.compile(
    r"((?<!\S)[^\s(]{1,200} \((?:[^\s()]{1,200}\.\w{1,5}|<[\w .]{1,80}>):\d+\))"
)


def pieces(text: str) -> Iterator[tuple[str, bool]]:
    """Each with whether it is code: what stands between backticks, and source lines."""
    for place, piece in enumerate(text.split("`")):
        if place % 2:
            yield piece, True
        else:
            yield from ((own, at % 2 == 1) for at, own in enumerate(_SOURCE_LINE.split(piece)))
