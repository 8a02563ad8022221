"""The links between hosts. Each rank has an adapter, through which its groups' transfers leave."""

import functools

import numpy as np
from numpy.typing import NDArray

from .groups import Groups
from .noise import Floats
from .spec import Spec

NO_PEER = -1


@functools.lru_cache(8)
def next_on_another_host(spec: Spec, groups: Groups) -> NDArray[np.intp]:
    """By rank, the member of its group that it sends to over the network."""
    peers, per_host = np.full(spec.ranks, NO_PEER), spec.ranks_per_host
    for rank in range(spec.ranks if spec.link or spec.link_figures else 0):
        members = groups.members_with(rank)
        ring = members[members.index(rank) :] + members
        peers[rank] = next((own for own in ring if own // per_host != rank // per_host), NO_PEER)
    return peers


def slowness(spec: Spec, step: int, ranks: NDArray[np.intp], peers: NDArray[np.intp]) -> Floats:
    """By how much each rank's sending to its peer is slowed."""
    if not spec.link or step < spec.link.since:
        return np.ones(len(ranks))
    per_host = spec.ranks_per_host
    crosses = (peers != NO_PEER) & (peers // per_host != ranks // per_host)
    return np.where(crosses & np.isin(ranks, spec.link.ranks), spec.link.slowness, 1)
