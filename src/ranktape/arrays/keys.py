"""Grouping and looking up rows by several numbers at once."""

from typing import Any

import numpy as np

from ranktape.arrays.grouping import IntArray

_MIXER = np.int64(0x5851F42D4C957F2D)


def key_of(first: Any, *others: Any) -> IntArray:
    """A hash, so that one sort does where several would be needed."""
    key = np.asarray(first, np.int64)
    for other in others:
        key = (key ^ (key >> 32 & 0xFFFFFFFF)) * _MIXER + other
    return key


def distinct(keys: IntArray) -> tuple[IntArray, IntArray]:
    """The first row of each key, in the order of the rows; and each row's place among those."""
    _, firsts, groups = np.unique(keys, return_index=True, return_inverse=True)
    order = np.argsort(firsts)
    return firsts[order], np.argsort(order)[groups]


def find(known: IntArray, wanted: IntArray) -> IntArray:
    """The first row of `known` with each wanted key, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    order = np.argsort(known, kind="stable")
    rows = order[np.searchsorted(known[order], wanted).clip(max=len(known) - 1)]
    return np.where(known[rows] == wanted, rows, -1)


def first_by(groups: IntArray, rows: IntArray, count: int) -> IntArray:
    """For each group, the first of `rows` that is in it, or -1. Group -1 is left out."""
    firsts = np.full(count + 1, -1)
    firsts[groups[rows[::-1]]] = rows[::-1]
    return firsts[:-1]


def sum_by(groups: IntArray, values: Any, count: int) -> IntArray:
    """Each group's sum, shape (count,). Group -1 is left out."""
    totals = np.zeros(count + 1, np.int64)
    np.add.at(totals, groups, values)
    return totals[:-1]


def at(values: Any, rows: IntArray, otherwise: Any) -> Any:
    """The values in those rows, and `otherwise` for row -1."""
    return np.append(values, np.array(otherwise, values.dtype))[rows]
