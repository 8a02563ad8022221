"""Query results as NumPy arrays, and grouping them.

Arguments have shape (rows,). Groups are numbered from 0.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

QueryFn = Callable[[str], pa.Table]  # runs a query on the tables
IntArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]


def as_arrays(rows: pa.Table) -> dict[str, Any]:
    return {name: rows[name].to_numpy(zero_copy_only=False) for name in rows.column_names}


def runs_of(keys: NDArray[Any]) -> Iterator[slice]:
    """The stretches of equal keys."""
    bounds = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(keys)]
    return itertools.starmap(slice, itertools.pairwise(bounds if len(keys) else []))


def groups_of(keys: NDArray[Any]) -> Iterator[IntArray]:
    """For each distinct key, its rows in their order."""
    order = np.argsort(keys, kind="stable")
    return (order[run] for run in runs_of(keys[order]))


def numbered(*keys: NDArray[Any]) -> IntArray:
    """Numbers the distinct combinations from 0."""
    order = np.lexsort(keys)
    differs = np.zeros(len(order), bool)
    for key in keys:
        differs[1:] |= key[order][1:] != key[order][:-1]
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(differs)
    return numbers


def largest_by(groups: IntArray, values: NDArray[Any], count: int = 0) -> NDArray[Any]:
    """Each group's largest value, shape (groups,). An empty group gets the least of all values."""
    largest = np.full(max(count, groups.max(initial=-1) + 1), values.min() if len(values) else 0)
    np.maximum.at(largest, groups, values)
    return largest


def medians_by(groups: IntArray, values: NDArray[Any], count: int = 0) -> NDArray[Any]:
    """Each group's lower median, shape (groups,). An empty group gets 0."""
    sizes = np.bincount(groups, minlength=count)
    # Two plain sorts are several times as fast as one `lexsort`.
    by_value, size = np.argsort(values), max(len(values), 1)
    keys = np.sort(groups[by_value].astype(np.int64) * size + np.arange(len(values)))
    ordered = np.append(values[by_value[keys % size]], 0)
    return np.where(sizes > 0, ordered[np.cumsum(sizes) - sizes + (sizes - 1) // 2], 0)


def nearest(ordered: NDArray[Any], values: NDArray[Any]) -> IntArray:
    """For each value, the place of the closest item."""
    after = np.searchsorted(ordered, values).clip(max=len(ordered) - 1)
    before = (after - 1).clip(min=0)
    return np.where(values - ordered[before] <= ordered[after] - values, before, after)


def spread(values: NDArray[Any]) -> float:
    """A standard deviation that outliers do not move."""
    return float(1.4826 * np.median(np.abs(values - np.median(values)))) if values.size else 0.0
