"""Finds slow links by their own figures, against their peers' and their own past."""

from dataclasses import dataclass

import numpy as np

from ranktape.analysis.links import thresholds
from ranktape.analysis.links.comparison import Rates, are_own_faults, densest, end_at_fault
from ranktape.analysis.links.figures import Figures, Link
from ranktape.analysis.links.transfers import Saving, Transfers
from ranktape.arrays.grouping import BoolArray, FloatArray, largest_by, medians_by, numbered
from ranktape.arrays.intervals import Intervals


@dataclass(frozen=True)
class SlowLinks:
    links: list[Link]  # the slowest first, whose are the rates
    rate: float
    peers_rate: float | None  # None if they are no quicker
    own_rate: float | None  # in the other steps, likewise
    resent: float
    saving: Saving
    is_extrapolated: bool  # no step shows how long the transfers should take

    @property
    def ranks(self) -> list[int]:
        """The senders; or the receiver, if several hosts send slowly to it alone."""
        links = self.links
        end = end_at_fault([(own.source, own.target) for own in links]) if links[0].target else None
        from_end = [link for link in links if link.source == end]
        if end and not from_end and len({link.host for link in links}) > 1:
            return links[0].receivers
        return sorted({rank for link in from_end or links for rank in link.senders})


def find_by_figures(figures: Figures, transfers: Transfers) -> SlowLinks | None:
    for are_chosen in (figures.are_ports, ~figures.are_ports):  # a port's speed is the surer sign
        bins = _slowest_stretch(figures, are_chosen)
        if bins and (found := _confirmed(figures, transfers, are_chosen, bins)):
            return found
    return None


def _slowest_stretch(figures: Figures, are_chosen: BoolArray) -> slice | None:
    """Where one link is most often far from the best that it or its peers reach."""
    rates = figures.by_bin
    best = figures.rates(slice(None)).of_peers(figures.peers)
    best = best.or_better(Rates(*(own.max(axis=0) for own in rates)))
    is_slow = rates.are_under(best) & are_chosen
    # The time in them counts, so that a quick link's many low samples do not win.
    link = int((is_slow * figures.busy_s).sum(axis=0).argmax())
    if is_slow[:, link].sum() < thresholds.MIN_SAMPLES:
        return None
    # Ordinary samples are far from the best too, so only those near the slow ones' median count.
    flagged, reached = np.flatnonzero(is_slow[:, link]), rates.reached[:, link]
    flagged = flagged[reached[flagged].argsort()]
    busy_s = figures.busy_s[flagged, link].cumsum()
    level = reached[flagged[busy_s.searchsorted(busy_s[-1] / 2)]]
    is_near = (reached > 0) & (reached < thresholds.MIN_SLOWNESS * level)
    return densest(np.where(is_near, 1.0, -1.0 * (figures.sent[:, link] > 0)))


def _confirmed(
    figures: Figures, transfers: Transfers, are_chosen: BoolArray, bins: slice
) -> SlowLinks | None:
    is_outside = np.ones(len(figures.sent), bool)
    is_outside[bins] = False
    rates, past = figures.rates(bins), figures.rates(is_outside)
    peers = rates.of_peers(figures.peers)
    under_peers, under_past = rates.are_under(peers), rates.are_under(past)
    busy_s = figures.busy_s[bins].sum(axis=0)
    is_sure = figures.are_ports | (busy_s >= thresholds.MIN_BUSY_S)
    slow = np.flatnonzero((under_peers | under_past) & are_chosen & is_sure)
    if not len(slow):
        return None
    ends = [(figures.links[own].source, figures.links[own].target) for own in slow]
    slow = slow[are_own_faults(ends, rates.reached[slow])]
    usual = np.maximum(peers.reached * under_peers, past.reached * under_past)
    wasted_s = busy_s[slow] * (1 - rates.reached[slow] / usual[slow])
    slow = slow[np.argsort(-wasted_s, kind="stable")]
    worst, links = int(slow[0]), [figures.links[own] for own in slow]

    if under_peers[worst] and not under_past[worst] and len(figures.links) == 2:
        usual[worst] = peers.possible[worst]  # the way back waits for acknowledgements on this one

    # A sample holds what was sent since the one before, so the first only marks the start.
    sampled = bins.start + np.flatnonzero(figures.sent[bins, worst])
    times_ns = figures.time_ns[sampled, worst]
    window = Intervals(times_ns[:1], times_ns[-1:])
    crosses = _crossing(transfers, links)
    by_rank = {rank: transfers.spans(rank, crosses) for rank in links[0].senders}
    rank = max(by_rank, key=lambda own: by_rank[own].covered_within(window)[0])
    moving_ns = float(by_rank[rank].covered_within(window)[0])
    busy = 1e9 * figures.busy_s[sampled[1:], worst].sum() / max(moving_ns, 1)
    if not moving_ns or busy < thresholds.MIN_BUSY:
        return None
    # Busy time beyond the transfers' is a wait for the last acknowledgement.
    factor = 1 - min(busy, 1) + busy * rates.reached[worst] / usual[worst]
    if not (found := _slow_steps(transfers, rank, by_rank[rank], window, factor)):
        return None
    steps, measured = found
    return SlowLinks(
        links,
        float(rates.reached[worst]),
        float(peers.reached[worst]) if under_peers[worst] else None,
        float(past.reached[worst]) if under_past[worst] else None,
        float(figures.resent[bins, worst].sum()),
        Saving(steps, _factors(transfers, crosses & transfers.are_in(steps), measured or factor)),
        measured is None,
    )


def _crossing(transfers: Transfers, links: list[Link]) -> BoolArray:
    """The collectives of the groups that have both ends of a link, or leave a port's host."""
    receivers: dict[int, set[int]] = {}
    for link in links:
        for rank in link.senders:
            receivers.setdefault(rank, set()).update(link.receivers)
    crosses = [
        any(
            not receivers[rank].isdisjoint(members) if receivers[rank] else host_count > 1
            for rank in receivers.keys() & members
        )
        for members, host_count in zip(transfers.members, transfers.host_counts, strict=True)
    ]
    return np.array(crosses)[transfers.channel]


def _slow_steps(
    transfers: Transfers, rank: int, spans: Intervals, window: Intervals, factor: float
) -> tuple[slice, float | None] | None:
    """The steps whose transfers are as slow as the window's, and the others' time over theirs."""
    matrix = transfers.matrix
    index = next((at for at, track in enumerate(matrix.tracks) if track.rank == rank), None)
    if index is None or factor >= 1:
        return None
    steps = matrix.tracks[index].steps[matrix.places[index]]
    times_ns = spans.covered_within(steps).astype(np.float64)
    has_any = times_ns > 0  # with accumulation, only some steps have
    is_sampled = (window.covered_within(steps) > 0) & has_any
    if not is_sampled.any():
        return None
    is_slow = times_ns > np.median(times_ns[is_sampled]) * (1 + factor) / 2
    slow = densest(np.where(is_slow, 1.0, -1.0 * has_any))
    is_usual = has_any.copy()
    is_usual[slow] = False
    if is_usual.sum() < thresholds.MIN_USUAL_STEPS:
        return slow, None
    return slow, float(np.median(times_ns[is_usual]) / np.median(times_ns[slow][has_any[slow]]))


def _factors(transfers: Transfers, chosen: BoolArray, factor: float) -> FloatArray:
    """The slowest group of each kind gets `factor`, and the others become no quicker than it."""
    kinds, factors = transfers.kind[chosen], np.ones(len(transfers))
    cells = numbered(kinds, transfers.channel[chosen])
    usual_ns = medians_by(cells, transfers.time_ns[chosen])[cells].clip(min=1)
    factors[chosen] = (factor * largest_by(kinds, usual_ns)[kinds] / usual_ns).clip(max=1)
    return factors
