"""Cuts a block of a trace's text into pieces, each of which is one event if the text is sound."""

import re

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ranktape.arrays.grouping import IntArray
from ranktape.util.limits import NESTING

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_ANY_BRACKET = 0x20  # the bit in which [ differs from {, and ] from }
_IS_SPACE = np.isin(np.arange(256), list(b" \t\n\r\f\v"))
_MAX_SPACES = 1024  # events that are further apart share a piece, which recovery then takes apart


def split_events(text: bytes) -> tuple[pa.Array, IntArray]:
    """The pieces between each `},{"`, spaces aside, and how many brackets each piece opens.

    No brackets are matched, so a stray quote costs one event at most. A cut that falls within an
    event leaves pieces that are not valid alone, and recovery joins them again.
    """
    codes = np.frombuffer(text, np.uint8)
    openings = _openings(codes)
    starts = openings[codes[openings] == ord("{")]
    commas = _next_visible(codes, starts, -1)
    is_listed = codes[commas] == ord(",")
    starts, closings = starts[is_listed], _next_visible(codes, commas[is_listed], -1)
    is_cut = (codes[closings] == ord("}")) & (codes[_next_visible(codes, starts, 1)] == ord('"'))
    gaps = np.column_stack((closings[is_cut] + 1, starts[is_cut]))
    bounds = np.concatenate(([0], gaps.ravel(), [len(text)]))
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(text)]
    with_gaps = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, buffers)
    pieces = with_gaps.take(np.arange(0, len(with_gaps), 2))
    return pieces, np.diff(openings.searchsorted(bounds))[::2]


def _openings(codes: NDArray[np.uint8]) -> IntArray:
    return np.flatnonzero(codes | _ANY_BRACKET == ord("{"))


def _next_visible(codes: NDArray[np.uint8], places: IntArray, step: int) -> IntArray:
    """The nearest place in that direction that holds no space, or else the text's edge."""
    places = (places + step).clip(0, len(codes) - 1)
    moving = np.flatnonzero(_IS_SPACE[codes[places]])
    for _ in range(_MAX_SPACES):
        moving = moving[(places[moving] > 0) & (places[moving] < len(codes) - 1)]
        if not len(moving):
            break
        places[moving] += step
        moving = moving[_IS_SPACE[codes[places[moving]]]]
    return places


def count_openings(pieces: pa.LargeStringArray) -> IntArray:
    """How many brackets each piece opens."""
    if not len(pieces):
        return np.empty(0, np.int64)
    _, offsets, content = pieces.buffers()
    bounds = np.frombuffer(offsets, np.int64)[pieces.offset :][: len(pieces) + 1]
    return np.diff(_openings(np.frombuffer(content, np.uint8)).searchsorted(bounds))


def too_deep(pieces: pa.LargeStringArray, openings: IntArray) -> list[int]:
    """The indexes of the pieces that are nested so deeply that DuckDB might overflow its stack."""
    suspects = np.flatnonzero(openings[: len(pieces)] > NESTING).tolist()
    return [index for index in suspects if _is_too_deep(pieces[index].as_buffer().to_pybytes())]


def _is_too_deep(text: bytes) -> bool:
    codes = np.frombuffer(_STRING.sub(b"", text), np.uint8) | _ANY_BRACKET
    brackets = codes[(codes == ord("{")) | (codes == ord("}"))]
    return bool(
        np.where(brackets == ord("{"), 1, -1).cumsum(dtype=np.int32).max(initial=0) > NESTING
    )
