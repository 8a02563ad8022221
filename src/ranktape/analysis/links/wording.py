"""Puts a slow link into words."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from ranktape.analysis.findings import Finding
from ranktape.analysis.links.by_collectives import SlowGroups
from ranktape.analysis.links.by_figures import SlowLinks
from ranktape.analysis.links.figures import Figures, Link
from ranktape.analysis.links.sentences import CHECK_THE_PORTS, rate_against
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.util.wording import (
    as_runs,
    capitalised,
    counted,
    duration,
    listed,
    named_places,
    named_ranks,
    shortened,
)

_MAX_LISTED, _MAX_PORTS_TOLD = 1000, 3
_CHECK_THE_SUSPECTS = (
    "Check the speed and the errors of those ranks' ports (ethtool, ibstat, nvidia-smi nvlink), "
    "and what else uses their network. Then run nccl-tests between pairs of them."
)


@dataclass(frozen=True)
class Cost:
    steps: slice  # of the matrix
    each_ns: float  # in each of those
    is_replayed: bool

    @property
    def total_ns(self) -> float:
        return self.each_ns * int(self.steps.stop - self.steps.start)


class Words:
    def __init__(
        self, breakdown: JobBreakdown, matrix: StepMatrix, figures: Figures | None
    ) -> None:
        self._matrix, self._figures = matrix, figures
        self._processes = {row["rank"]: row for row in breakdown.processes.values()}

    def on_links(self, found: SlowLinks, cost: Cost) -> Finding:
        worst, ranks = found.links[0], found.ranks
        rate = rate_against(found.rate, found.peers_rate, found.own_rate)
        what = f"{self._name(worst)} {'carries' if worst.target else 'runs at'} {rate}."
        evidence = []
        if len(found.links) > 1:
            count = counted(len(found.links), "link" if worst.target else "port")
            what = f"{count} of {self._who(ranks)} are slow. At worst, {what}"
        if worst.target:
            evidence.append(
                f"That is TCP's rate from {worst.source} to {worst.target}, while busy."
            )
        if found.resent:
            evidence.append(f"It sent {counted(int(found.resent), 'segment')} again.")
        if found.is_extrapolated:
            evidence.append("The cost takes its transfers to be as quick as the other links'.")
        details = {
            "found_by": "tcp" if worst.target else "port",
            "links": [vars(link) for link in found.links[:_MAX_LISTED]],
            "bytes_per_s": found.rate,
            "peers_bytes_per_s": found.peers_rate,
            "usual_bytes_per_s": found.own_rate,
        }
        evidence += self._port_faults({*ranks, *worst.receivers})
        return self._finding(ranks, what, CHECK_THE_PORTS, cost, evidence, details)

    def on_groups(self, found: SlowGroups, cost: Cost) -> Finding:
        groups, ranks = found.groups, found.ranks
        among = f"in {len(groups):,} groups take up to"
        if len(groups) == 1:
            among = f"{'between' if len(groups[0]) == 2 else 'among'} {named_ranks(groups[0])} take"
        against = "in the other steps" if found.is_against_past else "their like in other groups"
        what = f"transfers {among} {found.slowness:.1f} times as long as {against}."
        if not ranks:
            what += " The slow link cannot be located"
            is_narrowed = len(groups) > 1 and len(found.suspects) < len(self._processes)
            what += f" more closely than to {self._who(found.suspects)}." if is_narrowed else "."
        elif len(groups) > 1:
            what += f" What they share is {self._who(ranks)}."
        elif len(ranks) == 1:
            what += f" The sender is {self._who(ranks)}."
        else:
            what += f" The slow link is one of {self._who(ranks)}."
        evidence = [
            "That is by collectives of one kind and size, without any wait for a late rank."
        ]
        if len(groups) > 1:
            evidence.append(
                f"The slow groups are {listed([f'({as_runs(own)})' for own in groups])}."
            )
        if not found.is_against_past and not all(row["host"] for row in self._processes.values()):
            evidence.append(
                "The hosts are not recorded, so these may be the groups that span nodes."
            )
        evidence += self._port_faults(set(found.suspects))
        details = {
            "found_by": "collectives",
            "slowness": found.slowness,
            "suspects": found.suspects,
        }
        return self._finding(ranks, what, _CHECK_THE_SUSPECTS, cost, evidence, details)

    def _finding(
        self,
        ranks: list[int],
        what: str,
        advice: str,
        cost: Cost,
        evidence: list[str],
        details: dict[str, Any],
    ) -> Finding:
        matrix, steps = self._matrix, cost.steps
        numbers, when = matrix.numbers[steps].tolist(), ""
        if steps.stop < len(matrix.numbers):
            when = f"From step {numbers[0]:,} to {numbers[-1]:,}, "
        elif steps.start:
            when = f"Since step {numbers[0]:,}, "
        share = min(cost.each_ns / matrix.step_ns[steps].mean(), 1)
        summary = (
            f"{capitalised(when + what)} That adds {duration(cost.each_ns)} to "
            f"{'each of those steps' if when else 'each step'}, {share:.0%} of it."
        )
        details |= {
            "hosts": sorted({self._processes[rank]["host"] for rank in ranks} - {None}),
            "since_step": numbers[0],
            "last_step": numbers[-1],
            "steps": numbers[-_MAX_LISTED:],
            "slow_step_cost_ms": cost.each_ns / 1e6,
            "seconds": cost.total_ns / 1e9,
            "is_replayed": cost.is_replayed,
        }
        cost_ms = cost.total_ns / len(matrix.numbers) / 1e6
        return Finding(
            "slow_link", ranks, summary, advice, "collective", cost_ms, evidence, details
        )

    def _who(self, ranks: Collection[int]) -> str:
        rows = [self._processes[rank] for rank in ranks]
        places = named_places([row["node"] for row in rows], [row["pod"] for row in rows])
        return named_ranks(ranks) + (places and f" ({places})")

    def _name(self, link: Link) -> str:
        if link.target:
            return f"the link from {self._who(link.senders)} to {self._who(link.receivers)}"
        return f"port {shortened(link.source)} of {self._who(link.senders)}"

    def _port_faults(self, ranks: set[int]) -> Iterator[str]:
        """The errors and drops of those ranks' ports, the most first."""
        if not (figures := self._figures):
            return
        errors, drops = figures.errors.sum(axis=0), figures.drops.sum(axis=0)
        faulty = [
            place
            for place in (errors + drops).nonzero()[0]
            if not ranks.isdisjoint(figures.links[place].senders)
        ]
        for place in sorted(faulty, key=lambda own: (-errors[own], -drops[own]))[:_MAX_PORTS_TOLD]:
            counts = (
                f"{counted(int(errors[place]), 'error')} and {counted(int(drops[place]), 'drop')}"
            )
            yield f"{capitalised(self._name(figures.links[place]))} counted {counts}."
