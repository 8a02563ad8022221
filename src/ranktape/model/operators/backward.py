"""Finds the forward call of each backward one, by autograd's sequence numbers."""

from dataclasses import dataclass

import numpy as np

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.keys import at, key_of

_REMEMBERED = 400_000


@dataclass(frozen=True)
class SequencedRanges:
    """Ranges with a sequence number. Each array has shape (ranges,)."""

    counters: IntArray  # the process, and the thread that counts where it is known
    numbers: IntArray
    stems: IntArray  # of their names
    starts: IntArray

    @property
    def loose_keys(self) -> IntArray:
        return key_of(self.counters, self.numbers)

    @property
    def keys(self) -> IntArray:
        return key_of(self.loose_keys, self.stems)


class ForwardCalls:
    """An operator has the number that the next node will get, so the last to have it made it.

    Numbers repeat across threads and restarts, so one whose name agrees is preferred. Zero is also
    written for "none", and counts only then.
    """

    def __init__(self) -> None:
        self._rows = np.empty((5, 0), np.int64)

    def add(self, ranges: SequencedRanges, sites: IntArray, call_ids: IntArray) -> None:
        added = np.stack((ranges.keys, ranges.loose_keys, ranges.starts, sites, call_ids))
        in_order = added[:, np.argsort(ranges.starts, kind="stable")]
        self._rows = np.hstack((self._rows[:, -_REMEMBERED:], in_order))

    def find(self, nodes: SequencedRanges) -> tuple[IntArray, IntArray]:
        """Each node's forward site and call, or -1."""
        keys, loose_keys, starts, sites, call_ids = self._rows
        rows = _latest_before(keys, starts, nodes.keys, nodes.starts)
        rest = np.flatnonzero((rows < 0) & (nodes.numbers > 0))
        rows[rest] = _latest_before(loose_keys, starts, nodes.loose_keys[rest], nodes.starts[rest])
        return at(sites, rows, -1), at(call_ids, rows, -1)


def _latest_before(keys: IntArray, starts: IntArray, wanted: IntArray, times: IntArray) -> IntArray:
    rows = np.full(len(wanted), -1)
    if len(wanted) and len(keys):
        order = np.lexsort((np.append(starts, times), np.append(keys, wanted)))
        is_known = order < len(keys)
        latest = np.maximum.accumulate(np.where(is_known, np.arange(len(order)), -1))
        rows[order[~is_known] - len(keys)] = at(order, latest[~is_known], -1)
        rows[keys[rows] != wanted] = -1
    return rows
