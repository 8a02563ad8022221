"""What the host's sampler saw of TCP links and of ports, during the timed steps."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranktape.analysis.links import thresholds
from ranktape.analysis.links.comparison import Rates, like_links
from ranktape.arrays.grouping import BoolArray, FloatArray, IntArray, medians_by, runs_of
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.runformat.links import NAME_PATTERN, TICK_S
from ranktape.store.run import Run
from ranktape.util.queries import load_query

_NAMES = ("host", "process_id", "source", "target")
_FIGURES = ("time_ns", "sent", "possible", "busy_s", "resent", "errors", "drops")


@dataclass(frozen=True)
class Link:
    host: str | None  # the sender's
    source: str  # an address, or a port's name
    target: str  # an address; empty for a port
    senders: list[int]  # ranks. For a port, all of its host's.
    receivers: list[int]  # those that have the target's address


@dataclass(frozen=True)
class Figures:
    """Each array has shape (bins, links), and 0 where a bin has no sample."""

    links: list[Link]
    time_ns: IntArray  # of the last sample
    sent: FloatArray
    possible: FloatArray
    busy_s: FloatArray
    resent: FloatArray
    errors: FloatArray
    drops: FloatArray

    @property
    def are_ports(self) -> BoolArray:
        return np.array([not link.target for link in self.links], bool)

    @property
    def peers(self) -> list[IntArray]:
        """A port's are the ports of its name, since a host may have several networks."""
        names = ["" if link.target else link.source for link in self.links]
        return like_links(self.sent.sum(axis=0), np.unique(names, return_inverse=True)[1])

    @property
    def by_bin(self) -> Rates:
        return Rates(self._reached(self.sent, self.busy_s), self.possible)

    def rates(self, bins: slice | BoolArray) -> Rates:
        """Over those bins together. They are unknown for a link that has too few samples there."""
        sent, possible = self.sent[bins], self.possible[bins]
        is_known = np.count_nonzero(sent, axis=0) >= thresholds.MIN_SAMPLES
        reached = self._reached(sent.sum(axis=0), self.busy_s[bins].sum(axis=0))
        medians = medians_by(sent.nonzero()[1], possible[sent > 0], len(self.links))
        return Rates(reached * is_known, medians * is_known)

    def _reached(self, sent: FloatArray, busy_s: FloatArray) -> FloatArray:
        busy_s = np.where(self.are_ports, busy_s, np.maximum(busy_s, TICK_S))
        rates: FloatArray = np.divide(sent, busy_s, out=np.zeros_like(sent), where=busy_s > 0)
        return rates


def read_figures(run: Run, breakdown: JobBreakdown, matrix: StepMatrix) -> Figures | None:
    """A link to an address that no rank has, such as a storage server's, is left out."""
    steps = matrix.tracks[0].steps[matrix.places[0]]
    start_ns, end_ns = int(steps.starts[0]), int(steps.ends[-1])
    width_ns = (end_ns - start_ns) // thresholds.MAX_BINS + 1
    query = load_query(
        "analysis.links", "figures", start_ns=start_ns, end_ns=end_ns, width_ns=width_ns
    )

    def compute() -> list[Any]:
        rows = run.sql(query, {"pattern": NAME_PATTERN}).to_arrow()
        numbers = rows["link"].to_numpy()
        firsts = np.array([own.start for own in runs_of(numbers)], np.int64)
        names = rows.select(_NAMES).take(firsts).to_pylist()
        return [names, numbers, *(rows[name].to_numpy() for name in ("bin", *_FIGURES))]

    names, numbers, bins, *columns = run.stored("links", query, compute)
    ranks = {key: row["rank"] for key, row in breakdown.processes.items()}
    on_host: dict[str, list[int]] = defaultdict(list)
    at_address: dict[str, set[int]] = defaultdict(set)
    for row in breakdown.processes.values():
        if row["rank"] is not None:
            on_host[row["host"]].append(row["rank"])
    for own in names:
        if (rank := ranks.get(own["process_id"])) is not None:
            at_address[own["source"]].add(rank)
    links = {}
    for number, own in enumerate(names):
        source, target, rank = own["source"], own["target"], ranks.get(own["process_id"])
        if not target and own["host"] in on_host:
            links[number] = Link(own["host"], source, target, on_host[own["host"]], [])
        elif rank is not None and target in at_address:
            links[number] = Link(own["host"], source, target, [rank], sorted(at_address[target]))
    if not links:
        return None
    arrays: list[Any] = [np.zeros((thresholds.MAX_BINS, len(names)), own.dtype) for own in columns]
    for array, values in zip(arrays, columns, strict=True):
        array[bins, numbers] = values
    return Figures(list(links.values()), *(array[:, list(links)] for array in arrays))
