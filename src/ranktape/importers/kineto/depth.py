"""Finds events that are nested too deeply to be parsed: DuckDB would overflow its stack."""

import re

import numpy as np
import pyarrow as pa

from ranktape.util.limits import NESTING

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_ANY_BRACKET = 0x20  # the bit in which [ differs from {, and ] from }


def _is_too_deep(text: bytes) -> bool:
    codes = np.frombuffer(_STRING.sub(b"", text), np.uint8) | _ANY_BRACKET
    brackets = codes[(codes == ord("{")) | (codes == ord("}"))]
    return bool(
        np.where(brackets == ord("{"), 1, -1).cumsum(dtype=np.int32).max(initial=0) > NESTING
    )


def too_deep(pieces: pa.LargeStringArray) -> list[int]:
    """Their indexes. Only the rare piece that has brackets enough is looked into."""
    if not len(pieces):
        return []
    _, offsets, content = pieces.buffers()
    bounds = np.frombuffer(offsets, np.int64)[pieces.offset :][: len(pieces) + 1]
    openings = np.flatnonzero(np.frombuffer(content, np.uint8) | _ANY_BRACKET == ord("{"))
    suspects = np.flatnonzero(np.diff(openings.searchsorted(bounds)) > NESTING).tolist()
    return [
        suspect for suspect in suspects if _is_too_deep(pieces[suspect].as_buffer().to_pybytes())
    ]
