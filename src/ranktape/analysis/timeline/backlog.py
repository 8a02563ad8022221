"""What of a timeline is not indexed yet, in which order it is read, and what stands in for it."""

import itertools
from collections.abc import Iterator

import numpy as np

from ranktape.analysis.timeline.rows import NO_ROWS, Rows
from ranktape.store.time_slices import TimeSlice


class Backlog:
    """One thread changes it, and replaces each list whole, so that others may read it."""

    def __init__(self, sizes: dict[int, int], window: TimeSlice) -> None:
        self._sizes, self._window = sizes, window
        self._unread = {owner: [window] for owner in sizes}
        self._slices: dict[int, list[TimeSlice]] = {}  # of those that are read in pieces
        self.overviews: dict[int, Rows] = {}

    def unread(self, process_ids: list[int]) -> list[int]:
        return [owner for owner in process_ids if self._unread.get(owner)]

    def is_cut(self, owner: int) -> bool:
        return owner in self._slices

    def cut(self, owner: int, slices: list[TimeSlice]) -> None:
        self._slices[owner] = self._unread[owner] = slices

    def strike(self, owner: int, read: TimeSlice) -> bool:
        """Says whether that was the process's last slice."""
        self._unread[owner] = left = [own for own in self._unread[owner] if own != read]
        if not left:
            self.overviews.pop(owner, None)
        return not left

    def stretches(self, owner: int, focus: TimeSlice) -> Iterator[list[TimeSlice]]:
        """The unread slices that touch `focus`, with those that adjoin together."""
        wanted = set(_touching(self._unread[owner], focus))
        for is_wanted, slices in itertools.groupby(self._slices[owner], wanted.__contains__):
            if is_wanted:
                yield list(slices)

    def share_read(self, process_ids: list[int], focus: TimeSlice) -> float:
        """Of what `focus` needs. With no overview that is all, for the long events' sake."""
        needed = left = 0.0
        for owner in filter(self._sizes.__contains__, process_ids):
            every = self._slices.get(owner, [self._window])
            within = focus if owner in self.overviews else self._window
            needed += self._sizes[owner] / len(every) * len(_touching(every, within))
            left += self._sizes[owner] / len(every) * len(_touching(self._unread[owner], within))
        return min(max(1 - left / needed, 0), 0.99) if left else 1

    def is_whole(self, process_ids: list[int]) -> bool:
        """Whether all their events can be drawn, if only in an overview."""
        return all(owner in self.overviews for owner in self.unread(process_ids))

    def stand_ins(self, owner: int) -> Rows:
        """The rows of its overview that start in a slice that is unread."""
        rows, unread = self.overviews.get(owner, NO_ROWS), self._unread.get(owner, [])
        edges = np.array([(own.start_ns, own.end_ns) for own in unread], np.int64).ravel()
        return rows.compress(edges.searchsorted(rows["start"], "right") % 2 == 1)


def _touching(slices: list[TimeSlice], focus: TimeSlice) -> list[TimeSlice]:
    return [own for own in slices if own.start_ns < focus.end_ns and own.end_ns > focus.start_ns]
