"""Finds slow transfers with no link's figures: like collectives, between groups and over time."""

from dataclasses import dataclass

import numpy as np

from ranktape.analysis.links import thresholds
from ranktape.analysis.links.comparison import densest
from ranktape.analysis.links.transfers import Saving, Transfers
from ranktape.arrays.grouping import BoolArray, FloatArray, largest_by, medians_by, numbered

_EVEN = ("all_reduce", "all_gather", "reduce_scatter")  # every member moves as much


@dataclass(frozen=True)
class SlowGroups:
    groups: list[list[int]]  # each one's ranks; the slowest first, whose is the `slowness`
    slowness: float
    is_against_past: bool  # else against other groups
    ranks: list[int]  # empty if the link cannot be located
    suspects: list[int]
    saving: Saving


def find_by_collectives(transfers: Transfers, trusts_hosts: bool) -> SlowGroups | None:
    """Unless it `trusts_hosts`, only the collectives that run on a GPU count."""
    calls = transfers.calls
    is_usable = (calls.bytes > 0) & (calls.size > 0)
    # A host learns of a receive's end only when it asks, and on one host there is no link.
    on_hosts = calls.are(_EVEN) & (transfers.host_counts[transfers.channel] != 1) & trusts_hosts
    is_usable &= np.where(calls.on_gpu, calls.are(_EVEN) | calls.is_directed, on_hosts)
    if not is_usable.any() or transfers.step_count < thresholds.MIN_USUAL_STEPS:
        return None
    times_ns, ratios = _against_like(transfers, is_usable)
    on_gpu = largest_by(transfers.channel, calls.on_gpu)
    least = np.where(on_gpu, thresholds.MIN_SLOWNESS_ON_A_GPU, thresholds.MIN_SLOWNESS_ON_A_HOST)

    quick = np.fmin(np.sort(ratios)[:, thresholds.MIN_USUAL_STEPS - 1], 1)
    is_slow = ratios > (least * quick)[:, None]
    worst = int((times_ns * is_slow).sum(axis=1).argmax())
    steps = densest(np.where(is_slow[worst], 1.0, -1.0 * (times_ns[worst] > 0)))
    fewest = min(thresholds.MIN_SLOW_STEPS, transfers.step_count)
    if is_slow[worst, steps].sum() < fewest:
        return None

    inside = ratios[:, steps]
    past = _quantile(np.delete(ratios, steps, axis=1), 0.5, thresholds.MIN_USUAL_STEPS)
    usual, level = np.fmin(past, 1), _quantile(inside, 0.5, fewest)
    slow = np.flatnonzero(_quantile(inside, thresholds.STEADY_QUANTILE, fewest) > least * usual)
    if not len(slow):
        return None
    slow = slow[np.argsort(-times_ns[slow, steps].sum(axis=1), kind="stable")]
    is_against_past = least * past < level
    factors = np.ones(len(ratios))
    factors[slow] = (np.where(is_against_past, past, usual) / level)[slow]
    saving = Saving(steps, np.where(transfers.are_in(steps), factors[transfers.channel], 1))
    return SlowGroups(
        [transfers.members[own] for own in slow],
        float(1 / factors[slow[0]]),
        bool(is_against_past[slow[0]]),
        *_locate(transfers, slow.tolist()),
        saving,
    )


def _against_like(transfers: Transfers, is_usable: BoolArray) -> tuple[FloatArray, FloatArray]:
    """By channel and step: the time, and that over what its like take in a usual group, or NaN."""
    kinds, channels = transfers.kind[is_usable], transfers.channel[is_usable]
    times_ns, cells = transfers.time_ns[is_usable], numbered(kinds, channels)
    usual_ns = medians_by(largest_by(cells, kinds), medians_by(cells, times_ns))[kinds]
    shape = len(transfers.members), transfers.step_count
    places = channels * transfers.step_count + transfers.step[is_usable]
    actual, usual = (
        np.bincount(places, own, shape[0] * shape[1]).reshape(shape) for own in (times_ns, usual_ns)
    )
    return actual.astype(np.float64), np.divide(
        actual, usual, out=np.full(shape, np.nan), where=usual > 0
    )


def _quantile(ratios: FloatArray, share: float, fewest: int) -> FloatArray:
    """Of each row's known values; NaN if it has too few."""
    counts = np.isfinite(ratios).sum(axis=1)
    ordered = np.column_stack((np.sort(ratios), np.full(len(ratios), np.nan)))
    places = np.where(counts >= fewest, (share * (counts - 1)).astype(int), -1)
    found: FloatArray = ordered[np.arange(len(ratios)), places]
    return found


def _locate(transfers: Transfers, channels: list[int]) -> tuple[list[int], list[int]]:
    """The ranks at fault if they can be told, and those that may be."""
    groups = [set(transfers.members[own]) for own in channels]
    shared, everyone = set.intersection(*groups), set.union(*groups)
    hosts = set.intersection(*({transfers.hosts[rank] for rank in own} for own in groups)) - {None}
    ranks = set()
    if len(shared) == 2 and len(channels) == 1:
        sender = transfers.sender_in(channels[0])
        ranks = shared if sender is None else {sender}
    elif 0 < len(shared) <= 2:
        ranks = shared
    elif len(hosts) == 1:
        ranks = shared or {rank for rank in everyone if transfers.hosts[rank] in hosts}
    suspects = shared or {rank for rank in everyone if not hosts or transfers.hosts[rank] in hosts}
    if len(shared) > 2 and len(shared) == len(transfers.hosts):
        ranks = set()
    return sorted(ranks), sorted(ranks or suspects)
