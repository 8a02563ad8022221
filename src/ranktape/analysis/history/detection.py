"""Finds where stragglers and slowdowns start and end, in blocks of steps as they come."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ranktape.analysis.cores import thresholds as core_thresholds
from ranktape.analysis.cores.rule import CoreTime, is_wait_for_core, may_be_a_pool
from ranktape.analysis.history import thresholds
from ranktape.analysis.history.alignment import WORK, Steps
from ranktape.analysis.history.blocks import (
    BlockMaker,
    Blocks,
    count_into,
    first_flagged,
    lower_median,
    rolling,
)
from ranktape.analysis.history.episode import Episode
from ranktape.analysis.history.links import SlowLinks
from ranktape.analysis.links.thresholds import NOTICE_BLOCKS
from ranktape.arrays.grouping import BoolArray, FloatArray, IntArray, spread

_REMEMBERED = thresholds.BASELINE_BLOCKS + thresholds.STEADY_BLOCKS


def _cause(extra_ns: FloatArray, cost_ns: float, on_gpu: bool, core_ns: FloatArray) -> str:
    """`extra_ns` is what each phase of the host takes longer.

    `core_ns` has the fields of a `CoreTime` in its columns: the slow ranks', and then the usual.
    """
    if on_gpu and extra_ns.max() < thresholds.EXPLAINS * cost_ns:
        is_host_slow = extra_ns.sum() >= core_thresholds.EXPLAINS * cost_ns
        return (
            "cpu" if is_host_slow and _lacks_core(extra_ns, cost_ns, on_gpu, core_ns) else "kernels"
        )
    return (
        "cpu" if _lacks_core(extra_ns, cost_ns, on_gpu, core_ns) else WORK[int(extra_ns.argmax())]
    )


def _lacks_core(extra_ns: FloatArray, cost_ns: float, on_gpu: bool, core_ns: FloatArray) -> bool:
    unseen_ns = float(extra_ns[WORK.index("backward")]) if on_gpu else 0
    return is_wait_for_core(cost_ns, CoreTime(*core_ns[0]), CoreTime(*core_ns[1]), unseen_ns)


@dataclass
class _Open:
    episode: Episode
    places: IntArray  # of its ranks
    counted_step: int  # the episode's figures go up to here


class _Stragglers:
    def __init__(self, attempt: int, ranks: IntArray) -> None:
        self._attempt, self._ranks = attempt, ranks
        self.open: list[_Open] = []
        self.is_astir = False
        self._freed_step = np.full(len(ranks), -1)  # the end of each rank's last episode

    def add(self, blocks: Blocks, new: int, roles: list[IntArray]) -> Iterator[Episode]:
        """Those that start or end from the block `new` on."""
        least_ns = np.maximum(thresholds.MIN_EXCESS * blocks.length_ns, thresholds.MIN_EXCESS_NS)
        is_late = blocks.excess_ns > least_ns[:, None]
        self.is_astir = bool(is_late[-1].sum() > sum(len(own.places) for own in self.open))
        if not self.open and not is_late[new:].any():
            return
        is_astir = blocks.excess_ns > thresholds.CALM * least_ns[:, None]
        place = new
        while True:
            hits = is_late & (blocks.first_step[:, None] > self._freed_step)
            for other in self.open:
                hits[:, other.places] = False
            starts = self._starts(blocks, hits, least_ns)
            start = first_flagged(starts.max(axis=1), place)
            astir = [is_astir[:, own.places].max(axis=1) for own in self.open]
            ends = [
                first_flagged(rolling(own, thresholds.CALM_BLOCKS) == 0, place) for own in astir
            ]
            place = min(start, *ends, len(blocks))
            for own, flags in zip(self.open, astir, strict=True):
                self._count(own, blocks[: place + 1], flags[: place + 1])
            if place == len(blocks):
                return
            if place in ends:
                ended = self.open.pop(ends.index(place))
                ended.episode.is_over = True
                self._freed_step[ended.places] = ended.episode.last_step
                yield ended.episode
            else:
                yield self._begin(blocks[: place + 1], hits[: place + 1], starts[place], roles)

    @staticmethod
    def _starts(blocks: Blocks, hits: BoolArray, least_ns: FloatArray) -> BoolArray:
        steady, recurring = thresholds.STEADY_BLOCKS, thresholds.RECURRING_BLOCKS
        weights = blocks.steps.astype(np.float64)
        lost_ns = blocks.excess_ns * weights[:, None]
        over_ns = rolling(lost_ns - (least_ns * weights)[:, None], recurring)
        recurs = hits & (over_ns > 0) & (rolling(hits, recurring) >= thresholds.MIN_RECURRENCES)
        # One long step must not make a few small delays look costly.
        ends, ranks = recurs.nonzero()
        windows = (ends[:, None] - np.arange(recurring)).clip(0)
        recurs[ends, ranks] = over_ns[ends, ranks] > lost_ns[windows, ranks[:, None]].max(axis=1)
        starts: BoolArray = hits & ((rolling(hits, steady) == steady) | recurs)
        return starts

    def _begin(
        self, blocks: Blocks, hits: BoolArray, starts: BoolArray, roles: list[IntArray]
    ) -> Episode:
        worst = int((blocks.excess_ns[-1] * starts).argmax())
        is_steady = hits[-thresholds.STEADY_BLOCKS :, worst].sum() == thresholds.STEADY_BLOCKS
        count = thresholds.STEADY_BLOCKS if is_steady else thresholds.RECURRING_BLOCKS
        first = first_flagged(hits[:, worst], max(len(blocks) - count, 0))
        blocks, hits = blocks[first:], hits[first:]
        excess_ns = blocks.steps @ blocks.excess_ns / blocks.steps.sum()
        joins = hits.sum(axis=0) >= thresholds.MIN_SHARED_BLOCKS
        places = np.flatnonzero(starts | joins & (excess_ns > thresholds.CALM * excess_ns[worst]))
        phases_ns = np.average(blocks.phases_ns, axis=0, weights=blocks.steps)
        peers = next((role for role in roles if worst in role), slice(None))
        extra_ns = phases_ns[worst] - lower_median(phases_ns[peers], axis=0)[0]
        core_ns = np.average(blocks.core_ns, axis=0, weights=blocks.steps)
        core_ns = np.array([core_ns[worst], lower_median(core_ns[peers], axis=0)[0]])
        episode = Episode(
            "straggler",
            self._attempt,
            self._ranks[places].tolist(),
            _cause(extra_ns, excess_ns[worst], bool(blocks.on_gpu[-1]), core_ns),
            int(blocks.first_step[0]),
            int(blocks.start_ns[0]),
        )
        own, usual = (CoreTime(*times) for times in core_ns)
        episode.may_be_a_pool = may_be_a_pool(excess_ns[worst], own, usual, episode.cause)
        self.open.append(_Open(episode, places, episode.since_step - 1))
        self._count(self.open[-1], blocks, np.ones(len(blocks), bool))
        return episode

    @staticmethod
    def _count(own: _Open, blocks: Blocks, is_astir: BoolArray) -> None:
        """Calm blocks count only once the delay has come back."""
        first = int(blocks.first_step.searchsorted(own.counted_step, "right"))
        blocks = blocks[first : len(np.trim_zeros(is_astir, "b"))]
        count_into(own.episode, blocks, blocks.excess_ns[:, own.places].max(axis=1))
        own.counted_step = max(own.episode.last_step, own.counted_step)


@dataclass(frozen=True)
class _Baseline:
    step_ns: float
    margin_ns: float
    own_ns: FloatArray  # (ranks,)
    phases_ns: FloatArray  # (ranks, WORK)
    core_ns: FloatArray  # (ranks, 2)

    @staticmethod
    def of(blocks: Blocks, levels_ns: FloatArray) -> "_Baseline":
        core_ns = np.median(blocks.core_ns, axis=0)
        waits_ns = lower_median(blocks.core_ns[:, :, 1], axis=1)[:, 0]
        least_ns = core_thresholds.MIN_SHARED * np.median(levels_ns)
        # A job that lacks cores from its start has no quicker steps to be compared with.
        if (
            np.median(waits_ns) > max(least_ns, core_thresholds.MIN_SHARED_NS)
            and not blocks.on_gpu[-1]
        ):
            levels_ns, core_ns = (levels_ns - waits_ns).clip(min=0), core_ns * [1, 0]
        step_ns = float(np.median(levels_ns))
        growth = thresholds.MIN_GROWTH if blocks.on_gpu[-1] else thresholds.MIN_GROWTH_ON_A_HOST
        margin_ns = max(growth * step_ns, thresholds.MIN_GROWTH_NS)
        margin_ns += thresholds.DEVIATIONS * spread(levels_ns)
        own_ns, phases_ns = (np.median(own, axis=0) for own in (blocks.own_ns, blocks.phases_ns))
        return _Baseline(step_ns, margin_ns, own_ns, phases_ns, core_ns)


class _Slowdowns:
    def __init__(self, attempt: int, ranks: IntArray) -> None:
        self._attempt, self._ranks = attempt, ranks
        self.open: Episode | None = None
        self._baseline: _Baseline | None = None
        self._seen = self._slow = self._calm = 0  # blocks; the last two in a row

    @property
    def is_astir(self) -> bool:
        return bool(self._slow and not self.open)

    def add(self, blocks: Blocks, new: int, links: SlowLinks) -> Iterator[Episode]:
        # What a straggler costs is not counted twice.
        levels_ns = blocks.length_ns - blocks.excess_ns.max(axis=1)
        for place, level_ns in enumerate(levels_ns[new:].tolist(), new):
            self._seen += 1
            if not self.open:
                self._follow_baseline(blocks, levels_ns, place + 1 - thresholds.STEADY_BLOCKS)
            if not (usual := self._baseline):
                continue
            extra_ns = level_ns - usual.step_ns
            self._slow = self._slow + 1 if extra_ns > usual.margin_ns else 0
            if self.open and extra_ns > thresholds.CALM * usual.margin_ns:
                own = slice(place - self._calm, place + 1)
                count_into(self.open, blocks[own], levels_ns[own] - usual.step_ns)
                self._calm = 0
            elif self.open:
                self._calm += 1
                if self._calm == thresholds.CALM_BLOCKS:
                    ended, self.open, self._calm = self.open, None, 0
                    ended.is_over = True
                    yield ended
            elif self._slow >= thresholds.STEADY_BLOCKS:
                own = slice(place + 1 - self._slow, place + 1)
                episode = self._begin(blocks[own], levels_ns[own] - usual.step_ns, usual)
                may_be_a_link = episode.cause == "collective" and links.has_figures
                if may_be_a_link and links.is_suspected[own].any():
                    self._slow = 0
                elif not may_be_a_link or self._slow >= NOTICE_BLOCKS:
                    self.open = episode
                    yield episode

    def _follow_baseline(self, blocks: Blocks, levels_ns: FloatArray, end: int) -> None:
        """From the blocks before those that may be the start of a slowdown."""
        count = self._seen - thresholds.STEADY_BLOCKS
        # At first, each time that there are twice as many.
        is_growing = count <= thresholds.BASELINE_BLOCKS
        if count < 4 or (count & count - 1 if is_growing else count % thresholds.BASELINE_BLOCKS):
            return
        own = slice(end - min(count, thresholds.BASELINE_BLOCKS), end)
        if is_growing or not self._baseline or np.median(levels_ns[own]) < self._baseline.step_ns:
            self._baseline = _Baseline.of(blocks[own], levels_ns[own])

    def _begin(self, blocks: Blocks, extra_ns: FloatArray, usual: _Baseline) -> Episode:
        cost_ns = float(np.median(extra_ns))
        grown_ns = np.median(blocks.own_ns, axis=0) - usual.own_ns
        places, cause = np.flatnonzero(grown_ns > thresholds.EXPLAINS * cost_ns), "collective"
        now_ns, on_gpu = np.median(blocks.core_ns, axis=0), bool(blocks.on_gpu[-1])
        waiting = np.flatnonzero(now_ns[:, 1] - usual.core_ns[:, 1] > thresholds.EXPLAINS * cost_ns)
        # A rank also waits for a core inside its collectives, where its own time does not grow.
        if not on_gpu and len(waiting) > len(self._ranks) / 2:
            core_ns = np.array([now_ns[waiting].mean(axis=0), usual.core_ns[waiting].mean(axis=0)])
            if is_wait_for_core(cost_ns, CoreTime(*core_ns[0]), CoreTime(*core_ns[1]), 0):
                places, cause = waiting, "cpu"
        if len(places) and cause != "cpu":
            core_ns = np.array([now_ns[places].mean(axis=0), usual.core_ns[places].mean(axis=0)])
            phases_ns = (np.median(blocks.phases_ns, axis=0) - usual.phases_ns)[places]
            cause = _cause(phases_ns.mean(axis=0), cost_ns, on_gpu, core_ns)
        ranks = (self._ranks[places] if len(places) else self._ranks).tolist()
        first_step, start_ns = int(blocks.first_step[0]), int(blocks.start_ns[0])
        episode = Episode("slowdown", self._attempt, ranks, cause, first_step, start_ns)
        episode.is_of_all = len(ranks) == len(self._ranks)
        count_into(episode, blocks, extra_ns)
        return episode


class EpisodeFinder:
    """For the steps of one set of ranks, in one attempt."""

    def __init__(self, attempt: int, ranks: IntArray) -> None:
        self.ranks = ranks
        self._maker = BlockMaker()
        self._recent: Blocks | None = None
        self._stragglers, self._slowdowns = _Stragglers(attempt, ranks), _Slowdowns(attempt, ranks)
        self._links = SlowLinks(attempt, ranks)

    @property
    def is_astir(self) -> bool:
        return self._stragglers.is_astir or self._slowdowns.is_astir or self._links.is_astir

    def add(self, steps: Steps) -> Iterator[Episode]:
        """Each episode as it starts, and again as it ends."""
        if (blocks := self._maker.add(steps)) is None:
            return
        new = len(self._recent) if self._recent else 0
        blocks = self._recent.then(blocks) if self._recent else blocks
        self._recent = blocks[-_REMEMBERED:]
        yield from self._stragglers.add(blocks, new, self._maker.roles)
        yield from self._links.add(blocks, new, self._slowdowns.is_astir)
        yield from self._slowdowns.add(blocks, new, self._links)

    def close(self) -> Iterator[Episode]:
        """Ends those that are open."""
        others = self._links.open, self._slowdowns.open
        for episode in (*(own.episode for own in self._stragglers.open), *others):
            if episode:
                episode.is_over = True
                yield episode
