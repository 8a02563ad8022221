"""Pairs the events of one process's tensors on one device."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ranktape.arrays.grouping import BoolArray, IntArray, as_arrays
from ranktape.store.run import Run
from ranktape.store.schema.tensors import ACTIONS, HOLDERS
from ranktape.util.queries import load_query

MAX_EVENTS = 5_000_000  # the newest of a process; they take about 1 GB to pair
_LARGEST_BYTES = 1 << 46  # no device has as much, and sums of such would overflow
_ALLOCATE, _FREE, _ALIVE, _TOTAL, _REFUSE = range(len(ACTIONS))


class Owner(NamedTuple):
    holder: str  # one of HOLDERS
    module: str | None = None
    line: str | None = None


@dataclass(frozen=True)
class Lifetimes:
    """A moment is an event's index, and means just after that event."""

    times_ns: IntArray  # shape (moments,)
    owners: list[Owner]
    # Each of shape (tensors,). A tensor is alive from `born` to the moment before `died`.
    born: IntArray
    died: IntArray
    sizes: IntArray
    owner: IntArray  # an index into `owners`
    is_whole: bool  # or else tensors from before the first event may be missing
    has_gaps: bool  # events are missing before or between these
    refusal: tuple[int, int] | None  # the moment and the bytes of the last allocation that failed
    forward_starts: IntArray  # the moments at which a forward pass followed a backward one

    @cached_property
    def totals(self) -> IntArray:
        """The bytes that are alive, shape (moments,)."""
        return _levels(self.born, self.died, self.sizes, len(self.times_ns))

    def levels_at(self, moments: IntArray, groups: IntArray) -> IntArray:
        """Bytes, shape (groups, moments). `moments` rise, and `groups` has one for each owner."""
        changes = np.zeros((groups.max() + 1, len(moments) + 1), np.int64)
        first, last = moments.searchsorted(self.born), moments.searchsorted(self.died)
        seen = np.flatnonzero(first < last)
        rows, sizes = groups[self.owner[seen]], self.sizes[seen]
        np.add.at(changes, (rows, first[seen]), sizes)
        np.subtract.at(changes, (rows, last[seen]), sizes)
        return changes.cumsum(axis=1)[:, :-1]


def read_lifetimes(
    run: Run, process_id: int, device: int | None, infers_holders: bool
) -> Lifetimes | None:
    """`infers_holders` is for a capture, which does not say what is a gradient or state."""
    query = load_query(
        "model.memory",
        "events",
        process=int(process_id),
        device="null" if device is None else int(device),
        actions=list(ACTIONS),
        largest=_LARGEST_BYTES,
        most=MAX_EVENTS,
    )
    events = as_arrays(run.sql(query).to_arrow())
    actions, count = events["action"], len(events["action"])
    if not (actions <= _ALIVE).any():
        return None
    owners, of_event = _owners(run, process_id, events["key"])
    stretches = events["stretch"]
    starts = stretches.searchsorted(stretches, "left")
    ends = stretches.searchsorted(stretches, "right")

    first, last = _pair(actions, events["address"], stretches)
    # One whose allocation was not seen is older than the stretch, if its address was free.
    is_reused = (np.diff(events["address"][first], prepend=-1) == 0) & (
        np.diff(starts[first], prepend=-1) == 0
    )
    born = np.where((actions[first] == _ALLOCATE) | is_reused, first, starts[first])
    died = np.where(actions[last] == _FREE, last, ends[last])
    sizes = events["bytes"][last]
    owner = of_event[np.where(_is_among(owners, ("unknown",))[of_event[last]], first, last)]

    def allocations_of(*holders: str) -> IntArray:
        return np.flatnonzero((actions == _ALLOCATE) & _is_among(owners, holders)[of_event])

    forward, backward = allocations_of("activations"), allocations_of("backward")
    if infers_holders:
        for holder, becomes, later in (
            ("backward", "gradients", allocations_of("activations", "update")),
            ("update", "optimizer", allocations_of("activations", "backward")),
        ):
            outlives = later.searchsorted(born, "right") < later.searchsorted(died)
            owner = np.where(
                outlives & _is_among(owners, (holder,))[owner], owner + len(owners), owner
            )
            owners = owners + [Owner(becomes, None, own.line) for own in owners]

    # What a stretch's last total has beyond the known tensors is older than the stretch.
    totals = np.flatnonzero(actions == _TOTAL)
    totals = totals[np.diff(stretches[totals], append=stretches[-1] + 1) != 0]
    older = events["bytes"][totals] - _levels(born, died, sizes, count)[totals]
    totals, older = totals[older > 0], older[older > 0]
    refusals = np.flatnonzero(actions == _REFUSE)
    following = np.unique(forward.searchsorted(backward))
    return Lifetimes(
        times_ns=np.maximum.accumulate(events["start_ns"]),
        owners=[*owners, Owner("unknown")],
        born=np.concatenate([born, starts[totals]]),
        died=np.concatenate([died, ends[totals]]),
        sizes=np.concatenate([sizes, older]),
        owner=np.concatenate([owner, np.full(len(older), len(owners))]),
        is_whole=bool((actions[starts[-1] :] == _TOTAL).any()),
        has_gaps=bool(stretches[-1] >= 0),
        refusal=(int(refusals[-1]), int(events["bytes"][refusals[-1]])) if len(refusals) else None,
        forward_starts=forward[following[following < len(forward)]] - 1,
    )


def _owners(run: Run, process_id: int, keys: IntArray) -> tuple[list[Owner], IntArray]:
    """The distinct owners, and each event's."""
    rows = run.sql(
        "select distinct hash(holder, module, line), holder, module, line from tensors "
        "where process_id = ? order by 1",
        [process_id],
    ).fetchall()
    owners = [Owner(row[1] if row[1] in HOLDERS else "unknown", *row[2:]) for row in rows]
    return owners, np.array([row[0] for row in rows], np.uint64).searchsorted(keys)


def _is_among(owners: list[Owner], holders: tuple[str, ...]) -> BoolArray:
    return np.array([owner.holder in holders for owner in owners])


def _pair(actions: IntArray, addresses: IntArray, stretches: IntArray) -> tuple[IntArray, IntArray]:
    """Each tensor's first and last event. An address is used again once it is free."""
    events = np.flatnonzero((actions >= _ALLOCATE) & (actions <= _ALIVE))
    events = events[np.argsort(addresses[events], kind="stable")]
    this, before = events[1:], events[:-1]
    is_new = (addresses[this] != addresses[before]) | (stretches[this] != stretches[before])
    is_new |= (actions[this] == _ALLOCATE) | (actions[before] == _FREE)
    return events[np.append(True, is_new)[: len(events)]], events[
        np.append(is_new, True)[: len(events)]
    ]


def _levels(born: IntArray, died: IntArray, sizes: IntArray, moments: int) -> IntArray:
    changes = np.zeros(moments + 1, np.int64)
    np.add.at(changes, born, sizes)
    np.subtract.at(changes, died, sizes)
    return changes.cumsum()[:-1]
