"""Says which calls, on different ranks, are one collective."""

import numpy as np

from ranktape.arrays.grouping import IntArray, groups_of, largest_by, numbered, runs_of
from ranktape.model.collectives.calls import Calls
from ranktape.model.collectives.lines import Line
from ranktape.model.collectives.pairing import Pairs, Sequence, by_position, by_time, by_vote

UNMATCHED = -1
_MAX_LEADERS = 8


def match(calls: Calls) -> IntArray:
    """A number for each call, from 0 and shared by its partners, or else UNMATCHED."""
    operations = calls.operation
    keys = calls.seq.astype(np.int64)
    unnumbered = np.flatnonzero(keys < 0)
    keys[unnumbered] = -1 - unnumbered
    for own in groups_of(calls.channel[unnumbered]):
        rows = unnumbered[own]
        sequences = [
            Sequence(it, operations[it], calls.start_ns[it], calls.end_ns[it])
            for it in (rows[run] for run in runs_of(calls.process_id[rows]))
        ]
        is_lenient = bool(calls.is_directed[rows[0]] or not calls.on_gpu[rows[0]])
        _share_keys(sequences, keys, is_lenient)

    numbers = numbered(calls.channel, keys, operations)
    lowest = -largest_by(numbers, -calls.process_id)
    has_partner = (largest_by(numbers, calls.process_id) > lowest)[numbers]
    matched = np.full(len(calls), UNMATCHED)
    matched[has_partner] = numbered(numbers[has_partner])
    return matched


def _share_keys(sequences: list[Sequence], keys: IntArray, is_lenient: bool) -> None:
    """Each call takes the key of its partner on a leader. What is left over gets a new leader."""
    on_one_clock: set[int] = set()
    waiting = dict(enumerate(sequences))
    for turn in range(_MAX_LEADERS):
        if len(waiting) < 2:
            return
        chosen = max(waiting, key=lambda it: (it in on_one_clock, len(waiting[it])))
        leader = waiting.pop(chosen)
        if chosen not in on_one_clock:
            on_one_clock = {chosen}
        for index, own in list(waiting.items()):
            if index in on_one_clock:
                pairs = by_time(own, leader, Line())
            else:
                pairs = _best_pairs(own, leader, is_lenient, is_whole=not turn)
            if pairs.confirmed:
                keys[own.rows[pairs.own]] = keys[leader.rows[pairs.theirs]]
                on_one_clock.add(index)
                waiting[index] = own.moved(pairs.line)[np.setdiff1d(np.arange(len(own)), pairs.own)]
        waiting = {index: own for index, own in waiting.items() if len(own)}


def _best_pairs(own: Sequence, leader: Sequence, is_lenient: bool, is_whole: bool) -> Pairs:
    if not is_whole:
        return by_vote(own, leader)
    placed = by_position(own, leader, is_lenient)
    if placed.confirmed == len(own):
        return placed
    return max(placed, by_vote(own, leader), key=lambda pairs: pairs.confirmed)
