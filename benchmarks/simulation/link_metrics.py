"""What the host's sampler would say of the links between hosts."""

from collections.abc import Iterator

import numpy as np

from ranktape.runformat.links import link_metric, port_metric

from .job import Job
from .metrics import Samples
from .noise import MS, random_for

_PERIOD_NS = 250 * MS
_PORT_BYTES_PER_S = 45e9  # a little over what the simulated collectives reach
_BUSY_JITTER, _DELIVERY_JITTER = 0.15, 0.4


def link_metrics(job: Job) -> Iterator[Samples]:
    spec, random = job.spec, random_for(job.spec, "link metrics")
    if not job.sends:
        return
    ranks, peers, ends, sent, busy_ns, slowness = map(np.concatenate, zip(*job.sends, strict=True))
    peers = peers * (spec.link_figures == "tcp")  # a port does not tell its peers apart
    periods = (ends // _PERIOD_NS).astype(int)
    for rank, peer in np.unique(np.stack((ranks, peers), axis=1), axis=0).tolist():
        own = (ranks == rank) & (peers == peer)
        seen, places = np.unique(periods[own], return_inverse=True)
        sent_bytes = np.bincount(places, sent[own])
        if spec.link_figures == "tcp":
            addresses = [f"10.0.{end // 256}.{end % 256}" for end in (rank, peer)]
            busy_s = np.bincount(places, busy_ns[own] * slowness[own]) / 1e9
            delivery = sent_bytes / busy_s * random.lognormal(0.2, _DELIVERY_JITTER, len(seen))
            busy_s *= random.lognormal(0, _BUSY_JITTER, len(seen))
            figures = [
                (link_metric("Sent", *addresses), "B", sent_bytes),
                (link_metric("Busy", *addresses), "s", busy_s),
                (link_metric("Delivery", *addresses), "B/s", delivery),
            ]
        else:
            port = f"mlx5_{rank % spec.ranks_per_host}/1"
            speeds = _PORT_BYTES_PER_S * np.bincount(places) / np.bincount(places, slowness[own])
            figures = [
                (port_metric("Sent", port), "B", sent_bytes),
                (port_metric("Speed", port), "B/s", speeds),
            ]
        owner = np.full(len(seen), rank)
        time_ns = job.clocks.read(owner, (seen + 1) * _PERIOD_NS)
        yield from (Samples(name, unit, owner, time_ns, values) for name, unit, values in figures)
