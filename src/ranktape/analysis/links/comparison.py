"""Compares links with each other. The report and the live verdict share these rules."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from ranktape.analysis.links import thresholds
from ranktape.arrays.grouping import BoolArray, FloatArray, IntArray, groups_of, numbered


class Rates(NamedTuple):
    """In bytes a second, and 0 where unknown. The last axis is the link's."""

    reached: FloatArray  # while it had data on its way
    possible: FloatArray  # TCP's estimate of the path's rate, or a port's speed

    def or_better(self, other: "Rates") -> "Rates":
        return Rates(*map(np.maximum, self, other))

    def are_under(self, usual: "Rates") -> BoolArray:
        """A late or starved receiver lowers only the rate that is reached."""
        least = thresholds.MIN_SLOWNESS
        is_the_limit = self.possible < np.maximum(
            thresholds.MAX_HEADROOM * self.reached, usual.reached
        )
        are_both = (least * self.reached < usual.reached) & (least * self.possible < usual.possible)
        # Of two hosts, the way back reaches little too: its acknowledgements take the slow link.
        is_far = (thresholds.FAR_SLOWER * self.possible < usual.possible) & (
            self.reached < usual.reached
        )
        is_slow: BoolArray = (self.reached > 0) & (are_both & is_the_limit | is_far)
        return is_slow

    def of_peers(self, peers: list[IntArray]) -> "Rates":
        """For each link, the rates of the quicker ones in its set of `peers`."""
        usual = Rates(np.zeros_like(self.reached), np.zeros_like(self.possible))
        for own in peers:
            place = int(np.ceil(thresholds.PEERS_QUANTILE * (len(own) - 1)))
            for rates, found in zip(self, usual, strict=True):
                found[..., own] = np.sort(rates[..., own])[..., place, None]
        return usual


def like_links(sent: FloatArray, kinds: IntArray) -> list[IntArray]:
    """The sets of links that are of one kind, and carry about as much."""
    order = np.lexsort((sent, kinds))
    ordered, volumes = sent[order], np.zeros(len(sent), np.int64)
    volumes[order[1:]] = np.cumsum(ordered[1:] > thresholds.LIKE_VOLUME * ordered[:-1])
    return list(groups_of(numbered(volumes, kinds)))


def end_at_fault(links: Sequence[tuple[Hashable, Hashable]]) -> Hashable | None:
    """The one end that all slow links have, each given as its source and its target."""
    shared = set.intersection(*map(set, links))
    return shared.pop() if len(shared) == 1 else None


def are_own_faults(links: Sequence[tuple[Hashable, Hashable]], rates: FloatArray) -> BoolArray:
    """Of slow links. One that leads to a far slower sender only waits for its acknowledgements."""
    slowest: dict[Hashable, float] = {}
    for (source, _), rate in zip(links, rates, strict=True):
        slowest[source] = min(rate, slowest.get(source, rate))
    back = np.array([slowest.get(target, np.inf) for _, target in links])
    are_own: BoolArray = rates <= thresholds.MIN_SLOWNESS * back
    return are_own


def densest(scores: FloatArray) -> slice:
    """The stretch with the largest sum."""
    sums = np.append(0, np.cumsum(scores))
    stop = int((sums - np.minimum.accumulate(sums)).argmax())
    return slice(stop - int(sums[stop::-1].argmin()), stop)
