"""Collectives are matched despite lost events, different beginnings and wrong clocks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ranktape.analysis.stragglers.dag import DependencyGraph, topological_levels
from ranktape.model.collectives.calls import Calls
from ranktape.model.collectives.clocks import fit_clocks
from ranktape.model.collectives.matching import match

pytestmark = pytest.mark.quick


def calls_of(process_ids, starts, ends):
    zeros = np.zeros(len(ends), np.int64)
    columns = dict.fromkeys(Calls.__annotations__, zeros)
    columns |= {"process_id": process_ids, "seq": zeros - 1, "start_ns": starts, "end_ns": ends}
    return Calls(**columns | {"on_gpu": zeros == 0, "is_directed": zeros != 0})


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(2, 5), st.floats(0, 0.05), st.integers(0, 60))
def test_unnumbered_calls_find_their_partners_and_the_clocks(seed, ranks, lost, most_missed):
    random = np.random.default_rng(seed)
    true_ends = 10**18 + np.cumsum(random.integers(2e6, 30e6, 400))
    parts = []
    for rank in range(ranks):
        seen = np.flatnonzero(random.random(400) >= lost)[random.integers(most_missed + 1) :]
        offset, drift = random.integers(-4e12, 4e12), random.uniform(-40e-6, 40e-6)
        ends = true_ends[seen] + offset + (drift * (true_ends[seen] - 10**18)).astype(int)
        ends += random.integers(0, 5000, len(seen))
        parts.append(
            (np.full(len(seen), rank), ends - random.integers(2e5, 1.5e6, len(seen)), ends, seen)
        )
    owners, starts, ends, truth = map(np.concatenate, zip(*parts, strict=True))
    calls = calls_of(owners, starts, ends)

    matched = match(calls)
    fits = fit_clocks(calls, matched, owners, np.arange(ranks))

    assert ((matched >= 0) == (np.bincount(truth)[truth] > 1)).all()
    pairs = set(zip(matched[matched >= 0], truth[matched >= 0], strict=True))
    assert len(pairs) == len({it for it, _ in pairs}) == len({it for _, it in pairs})
    moved = np.concatenate([it[2] + fits[rank].line.at(it[2]) for rank, it in enumerate(parts)])
    assert max(np.ptp(moved[truth == it]) for it in set(truth)) < 10_000


def test_calls_that_do_not_end_together_are_left_unmatched():
    ends = np.cumsum(np.random.default_rng(0).integers(2e6, 90e6, (2, 30)), axis=1).ravel()

    assert (match(calls_of(np.repeat([0, 1], 30), ends - 500_000, ends)) < 0).all()


def test_a_replay_survives_a_cycle():
    sources, targets = np.array([0, 1, 2, 2]), np.array([1, 2, 1, 3])
    starts = np.array([0, -np.inf, -np.inf, -np.inf])

    levels = topological_levels(sources, targets, np.arange(4.0))
    times = DependencyGraph(sources, targets, levels).times(starts, np.ones(4))

    assert times.tolist() == [0, 1, 2, 3]
