"""Finds where a slow link starts and ends, from the TCP figures in the steps' records."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ranktape.analysis.history import thresholds
from ranktape.analysis.history.blocks import Blocks, count_into, first_flagged, rolling
from ranktape.analysis.history.episode import Episode
from ranktape.analysis.links import thresholds as link_thresholds
from ranktape.analysis.links.comparison import Rates, are_own_faults, end_at_fault, like_links
from ranktape.analysis.links.sentences import CHECK_THE_PORTS, rate_against
from ranktape.arrays.grouping import BoolArray, FloatArray, IntArray
from ranktape.runformat.links import RATE_UNIT
from ranktape.util.wording import counted, duration, named_places, named_ranks


@dataclass
class LinkEpisode(Episode):
    count: int = 1  # of slow links. The rest is of the slowest, when it was found.
    sender: int = 0
    receivers: list[int] = field(default_factory=list)
    rate: str = ""
    usual_ns: float | None = None  # a step before; without it the cost is only a bound

    @property
    def summary(self) -> str:
        places = named_places(self.hosts)
        who = named_ranks(self.ranks) + (places and f" ({places})")
        when, lost = f"Since step {self.since_step:,}", ""
        be, carry, add = (
            ("were", "carried", "added") if self.is_over else ("are", "carries", "adds")
        )
        bound = "up to " if self.usual_ns is None else ""
        if self.is_over:
            when = f"From step {self.since_step:,} to {self.last_step:,}"
            span = "the span" if self.is_cut else "all"
            lost = f" That cost {bound}{duration(self.lost_ns)} in {span}."
        link = f"the link from {who}"
        if self.count > 1:
            link = (
                f"{counted(self.count, 'link')} of {who} {be} slow. At worst, the link from rank "
            )
            link += str(self.sender)
        return (
            f"{when}, {link} to {named_ranks(self.receivers)} {carry} {self.rate}. That {add} "
            f"{bound}{duration(self.cost_ns)} to each step, "
            f"{self.lost_ns / max(self.length_ns, 1):.0%} of it.{lost}"
        )

    @property
    def advice(self) -> str:
        return CHECK_THE_PORTS


class _Judged(NamedTuple):
    """The arrays have shape (blocks, ranks)."""

    rates: Rates
    peers: Rates
    past: Rates
    is_slow: BoolArray
    lost_ns: FloatArray  # in a step, if no compute hides it


def _moving_ns(blocks: Blocks) -> FloatArray:
    """A step's time in transfers: in collectives, on the rank that waits the least."""
    times: FloatArray = (blocks.length_ns - blocks.own_ns.max(axis=1)).clip(min=0)
    return times


class SlowLinks:
    def __init__(self, attempt: int, ranks: IntArray) -> None:
        self._attempt, self._ranks = attempt, ranks
        self.open: LinkEpisode | None = None
        self.is_astir = self.has_figures = False
        self.is_suspected = np.zeros(0, bool)  # for each of the blocks that were last added
        self._best = np.zeros((2, len(ranks)))  # each link's `Rates` at its best so far
        self._place, self._rate, self._lost_ns = 0, 0.0, 0.0  # of the open episode's slowest link
        self._counted_step, self._unjudged = -1, 0

    def add(self, blocks: Blocks, new: int, is_urgent: bool) -> Iterator[Episode]:
        """Those that start or end from the block `new` on. Calm blocks wait, to save work."""
        self._unjudged += len(blocks) - new
        is_due = is_urgent or self.open or self.is_astir
        self.is_suspected = np.zeros(len(blocks), bool)
        self.has_figures = bool(blocks.links["rate"].any())
        if not self.has_figures or (not is_due and self._unjudged < link_thresholds.NOTICE_BLOCKS):
            return
        new, self._unjudged = max(len(blocks) - self._unjudged, 0), 0
        judged = self._judge(blocks)
        self.is_suspected = judged.is_slow.max(axis=1)
        place = new if self.open or self.is_suspected[new:].any() else len(blocks)
        while place < len(blocks):
            if episode := self.open:
                place = self._follow(episode, blocks, judged, place)
                if episode.is_over:
                    yield episode
                continue
            starts = self._starts(blocks, judged.is_slow)
            if (place := first_flagged(starts.max(axis=1), place)) < len(blocks):
                yield self._begin(blocks[: place + 1], judged, starts[place])
        self.is_astir = bool(self.is_suspected[-1] and not self.open)

    def _judge(self, blocks: Blocks) -> _Judged:
        links = blocks.links
        figures = np.stack([links[name] for name in ("rate", "delivery_rate", "sent")])
        figures = RATE_UNIT * np.nan_to_num(figures.astype(np.float64)).clip(0, 1e9)
        figures *= np.isin(links["target"], links["source"][-1])  # a storage server is no peer
        rates, sent = Rates(*figures[:2]), figures[2]
        kinds = np.zeros(len(self._ranks), np.int64)
        peers = rates.of_peers(like_links(sent.mean(axis=0), kinds))

        steady = figures[:2].copy()
        for back in range(1, link_thresholds.PAST_BLOCKS):
            steady[:, back:] = np.minimum(steady[:, back:], figures[:2, :-back])
        steady[:, : link_thresholds.PAST_BLOCKS - 1] = 0
        best = np.maximum(np.maximum.accumulate(steady, axis=1), self._best[:, None])
        # The blocks that are given again must not see their future.
        self._best = best[:, max(len(blocks) - thresholds.BASELINE_BLOCKS, 0)]
        past = Rates(*best / link_thresholds.PAST_DISCOUNT)

        usual = np.maximum(peers.reached * rates.are_under(peers), best[0] * rates.are_under(past))
        moving_ns = _moving_ns(blocks)[:, None]
        length_ns = blocks.length_ns[:, None]
        busy_ns = np.minimum(length_ns * sent / rates.reached.clip(min=1), moving_ns)
        lost_ns = (busy_ns - length_ns * sent / usual.clip(min=1)) * (usual > 0)
        least_ns = np.maximum(thresholds.MIN_EXCESS * length_ns, thresholds.MIN_EXCESS_NS)
        return _Judged(rates, peers, Rates(*best), lost_ns > least_ns, lost_ns)

    def _starts(self, blocks: Blocks, is_slow: BoolArray) -> BoolArray:
        is_slow = is_slow & (blocks.first_step > self._counted_step)[:, None]
        is_fresh = np.diff(blocks.links["sample"], axis=0, prepend=0) != 0
        samples = rolling(is_slow & is_fresh, link_thresholds.SAMPLED_WITHIN_BLOCKS)
        is_steady = rolling(is_slow, link_thresholds.OF_BLOCKS) >= link_thresholds.SLOW_BLOCKS
        starts: BoolArray = is_slow & is_steady & (samples >= link_thresholds.MIN_SAMPLES)
        return starts

    def _begin(self, blocks: Blocks, judged: _Judged, starts: BoolArray) -> LinkEpisode:
        last, links = len(blocks) - 1, blocks.links[-1]
        recent = slice(max(len(blocks) - link_thresholds.OF_BLOCKS, 0), len(blocks))
        worst = int((judged.lost_ns[last] * starts).argmax())
        slow = np.flatnonzero(judged.is_slow[recent].sum(axis=0) >= thresholds.MIN_SHARED_BLOCKS)
        ends = links[["source", "target"]]
        slow = slow[are_own_faults(ends[slow].tolist(), judged.rates.reached[last, slow])]
        end = end_at_fault(ends[slow].tolist())
        at_fault = slow if end is None else np.flatnonzero(links["source"] == end)

        # The samples lag, so the steps' own times say when it began.
        self._place, self._lost_ns = worst, float(judged.lost_ns[last, worst])
        self._rate = float(judged.rates.reached[last, worst])
        first = first_flagged(judged.is_slow[: last + 1, worst], recent.start)
        quick_ns = np.median(blocks.length_ns[first:]) - self._lost_ns / 2
        is_earlier = blocks.first_step[:first] <= self._counted_step
        quick = np.flatnonzero((blocks.length_ns[:first] < quick_ns) | is_earlier)
        first = int(quick[-1]) + 1 if len(quick) else 0
        before_ns = blocks.length_ns[:first][-thresholds.CALM_BLOCKS :]

        rates, peers, past = (Rates(*(rate[last, worst] for rate in own)) for own in judged[:3])
        episode = self.open = LinkEpisode(
            "slow_link",
            self._attempt,
            self._ranks[at_fault].tolist(),
            "collective",
            int(blocks.first_step[first]),
            int(blocks.start_ns[first]),
            count=len(slow),
            sender=int(self._ranks[worst]),
            receivers=self._ranks[links["source"] == links["target"][worst]].tolist(),
            rate=rate_against(
                self._rate,
                *(float(own.reached) if rates.are_under(own) else None for own in (peers, past)),
            ),
            usual_ns=float(np.median(before_ns))
            if first and quick_ns > np.median(before_ns)
            else None,
        )
        self._count(episode, blocks[first:])
        return episode

    def _follow(self, episode: LinkEpisode, blocks: Blocks, judged: _Judged, place: int) -> int:
        """Counts up to the episode's end, and returns the block after."""
        rates = judged.rates.reached[:, self._place]
        is_slow = (rates > 0) & (rates < link_thresholds.STILL_SLOW * self._rate)
        is_slow |= judged.is_slow[:, self._place]
        end = first_flagged(rolling(is_slow, thresholds.CALM_BLOCKS) == 0, place)
        self.is_suspected[place : end + 1] = True
        is_slow &= _moving_ns(blocks) > thresholds.CALM * self._lost_ns  # the samples lag
        if episode.usual_ns is not None:
            is_slow &= blocks.length_ns > episode.usual_ns + thresholds.CALM * episode.cost_ns
        first = int(blocks.first_step.searchsorted(self._counted_step, "right"))
        self._count(episode, blocks[first : len(np.trim_zeros(is_slow[: end + 1], "b"))])
        if end < len(blocks):
            episode.is_over, self.open = True, None
            self._counted_step = int(blocks.last_step[end])
        return end + 1

    def _count(self, episode: LinkEpisode, blocks: Blocks) -> None:
        lost_ns = np.full(len(blocks), self._lost_ns)
        if episode.usual_ns is not None:
            lost_ns = blocks.length_ns - episode.usual_ns
        count_into(episode, blocks, lost_ns)
        self._counted_step = max(self._counted_step, episode.last_step)
