"""Looks for a slow link, and replays the job without it."""

from collections.abc import Sequence

import numpy as np

from ranktape.analysis.findings import Finding
from ranktape.analysis.links import thresholds
from ranktape.analysis.links.by_collectives import find_by_collectives
from ranktape.analysis.links.by_figures import find_by_figures
from ranktape.analysis.links.figures import read_figures
from ranktape.analysis.links.transfers import Saving, Transfers
from ranktape.analysis.links.wording import Cost, Words
from ranktape.analysis.stragglers.peers import Peers
from ranktape.analysis.stragglers.replay import Replay, Scenario
from ranktape.analysis.stragglers.thresholds import MIN_MATCHED
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import TimeCategory
from ranktape.store.run import Run


def find_slow_link(
    run: Run,
    breakdown: JobBreakdown,
    peers: Peers,
    matrix: StepMatrix,
    stragglers: Sequence[Finding],
) -> Finding | None:
    """It is stored, since the search passes over every call of a collective."""
    key = breakdown.attempt, matrix.places.tobytes(), [(own.cause, own.ranks) for own in stragglers]
    [found] = run.stored(
        "slow_link", key, lambda: [_search(run, breakdown, peers, matrix, stragglers)]
    )
    return found


def _search(
    run: Run,
    breakdown: JobBreakdown,
    peers: Peers,
    matrix: StepMatrix,
    stragglers: Sequence[Finding],
) -> Finding | None:
    if not len(transfers := Transfers(breakdown, matrix)):
        return None
    figures = read_figures(run, breakdown, matrix)
    words = Words(breakdown, matrix, figures)
    links = figures and find_by_figures(figures, transfers)
    if links and (cost := _cost(run, breakdown, peers, transfers, links.saving)):
        return words.on_links(links, cost)
    # TCP's figures have cleared the links that a host's collectives use. A rank that is short of a
    # core, or whose GPU is slow, moves its data slowly over a sound link.
    has_tcp = bool(figures and not figures.are_ports.all())
    groups = find_by_collectives(transfers, trusts_hosts=not has_tcp and not stragglers)
    slow_gpus = {rank for own in stragglers if own.cause == "kernels" for rank in own.ranks}
    if not groups or not slow_gpus.isdisjoint(groups.suspects):
        return None
    cost = _cost(run, breakdown, peers, transfers, groups.saving)
    return words.on_groups(groups, cost) if cost else None


def _cost(
    run: Run, breakdown: JobBreakdown, peers: Peers, transfers: Transfers, saving: Saving
) -> Cost | None:
    """None if it is too small to matter."""
    matrix, matches, steps = transfers.matrix, breakdown.matches, saving.steps
    is_changed = saving.factors < 1
    if not is_changed.any():
        return None
    replayed = int(matrix.is_detailed[steps].sum()) * (
        (matches.collective >= 0).mean() >= MIN_MATCHED
    )
    if replayed:
        factors = np.ones(len(matches.calls))
        factors[transfers.rows] = saving.factors[transfers.of_row]
        replay, base = Replay(run, matrix, matches, peers.roles), peers.unrecorded_waits
        gain_ns = replay.step_ns(Scenario(base)) - replay.step_ns(Scenario(base, factors=factors))
        each_ns = gain_ns * replay.covers.sum() / replayed
    else:
        factor = np.average(saving.factors[is_changed], weights=transfers.time_ns[is_changed] + 1)
        each_ns = matrix.times[:, steps, TimeCategory.TRANSFER].mean(axis=1).max() * (1 - factor)
    cost = Cost(steps, float(each_ns), bool(replayed))
    return cost if cost.total_ns > thresholds.MIN_COST * matrix.step_ns.sum() else None
