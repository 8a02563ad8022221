"""Cuts data down to what a page can show. A bin keeps its worst, so no culprit averages away."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ranktape.arrays.grouping import IntArray

Item = TypeVar("Item")

_LONGEST_NAME = 300
LONGEST_FULL_NAME = 2000  # for a few hundred kernels, which may differ only far into their names


def bin_size(count: int, most_bins: int) -> int:
    return max(-(-count // most_bins), 1)


def worst_of(items: list[Item], most: int, badness: Callable[[Item], Any]) -> list[Item]:
    """One of each few neighbours, in order."""
    size = bin_size(len(items), most)
    return [max(items[at : at + size], key=badness) for at in range(0, len(items), size)]


def worst_cells(values: np.ndarray, height: int, width: int) -> tuple[IntArray, IntArray]:
    """For each block of that size, the row and the column of its greatest value."""
    rows, columns = -(-values.shape[0] // height), -(-values.shape[1] // width)
    padded = np.full((rows * height, columns * width), -np.inf, np.float32)
    padded[: values.shape[0], : values.shape[1]] = values
    blocks = padded.reshape(rows, height, columns, width).swapaxes(1, 2)
    down, along = np.divmod(blocks.reshape(rows, columns, -1).argmax(axis=2), width)
    return down + height * np.arange(rows)[:, None], along + width * np.arange(columns)


def in_ms(times_ns: np.ndarray) -> Any:
    """As lists, to the microsecond: further digits would only not compress."""
    return (times_ns.astype(float) / 1e6).round(3).tolist()


def clipped(name: str, longest: int = _LONGEST_NAME) -> str:
    return name[:longest] + ("…" if len(name) > longest else "")
