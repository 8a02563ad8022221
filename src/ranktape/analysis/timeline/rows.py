"""What a timeline draws. A row is one event, or several that are too short to tell apart."""

import base64
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.void]  # of `ROW`, shape (rows,)

DEPTH_BITS = 8
MAX_DEPTHS = 48  # that a track shows; deeper events share its last subtrack
ROW = np.dtype(
    [
        ("start", "i8"),
        ("end", "i8"),
        ("subtrack", "u4"),  # a track's number, and then the depth within it
        ("name", "u4"),  # of the longest event
        ("count", "u4"),  # 0 for one that never ended
        ("link", "u4"),  # a correlation id
        ("total", "f4"),  # of the lengths, or of a metric's values
        ("peak", "f4"),
    ]
)
NO_ROWS: Rows = np.empty(0, ROW)


def concatenated(pieces: Iterable[Rows]) -> Rows:
    """NumPy copies records field by field, but bytes at once. `take` is quick too."""
    return np.concatenate([rows.view(np.uint8) for rows in (NO_ROWS, *pieces)]).view(ROW)


def by_subtrack(rows: Rows) -> Rows:
    return rows.take(np.lexsort((rows["start"], rows["subtrack"])))


def merged(rows: Rows, level: int) -> Rows:
    """Joins the rows, `by_subtrack`, that are under 2**level ns and start in one such stretch."""
    if len(rows) < 2:
        return rows
    starts, subtracks = rows["start"].copy(), rows["subtrack"]
    is_short, stretches = rows["end"] - starts < 1 << level, starts >> level
    follows = is_short[1:] & is_short[:-1] & (stretches[1:] == stretches[:-1])
    is_first = np.append(True, ~follows | (subtracks[1:] != subtracks[:-1]))
    firsts = np.flatnonzero(is_first)
    if len(firsts) == len(rows):
        return rows
    joined = rows.take(firsts)
    for field, combine in (
        ("end", np.maximum),
        ("peak", np.maximum),
        ("count", np.add),
        ("total", np.add),
    ):
        joined[field] = combine.reduceat(rows[field], firsts)
    groups = np.cumsum(is_first) - 1
    longest = np.flatnonzero(rows["peak"] == joined["peak"][groups])
    joined["name"][groups[longest]] = rows["name"][longest]
    return joined


def level_for(length_ns: float, pixels: int) -> int:
    """The level at which `merged` joins what lies within one to two pixels."""
    return int(length_ns / pixels).bit_length()


def encoded(rows: Rows, names: NDArray[Any], origin_ns: int) -> dict[str, str]:
    """The rows as typed arrays, for picture.js. `names` replaces the rows' own."""
    columns = {
        "start": (rows["start"] - origin_ns).astype("<f8"),
        "length": (rows["end"] - rows["start"]).astype("<f8"),
        "name": names.astype("<u4"),
        **{field: rows[field].astype("<u4") for field in ("subtrack", "count", "link")},
        **{field: rows[field].astype("<f4") for field in ("total", "peak")},
    }
    return {name: base64.b64encode(values.tobytes()).decode() for name, values in columns.items()}
