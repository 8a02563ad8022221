"""Picks out the tracks and steps whose excess is more than noise."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ranktape.analysis.stragglers import thresholds
from ranktape.analysis.stragglers.causes import NO_CORE, cause_of
from ranktape.analysis.stragglers.core_waits import CoreWaits
from ranktape.analysis.stragglers.peers import Excess, Peers
from ranktape.arrays.grouping import BoolArray, groups_of, spread
from ranktape.model.breakdown.tracks import WORK, Durations


@dataclass(frozen=True)
class Candidate:
    pattern: str  # constant, intermittent, rotating or uneven
    hits: BoolArray  # (tracks, steps): where the excess counts
    excess: Excess

    @property
    def tracks(self) -> BoolArray:
        return np.asarray(self.hits.any(axis=1))


class CandidateSearch:
    """Times and masks have shape (tracks, steps), and a set of tracks has shape (tracks,)."""

    def __init__(self, peers: Peers, step_ns: float, on_gpu: bool) -> None:
        self._peers, self._step_ns, self._on_gpu = peers, step_ns, on_gpu
        self._excess = peers.over_others
        self._rise, self._sudden = peers.over_itself()
        # With two tracks that take turns, the excess is all signal, but the quick steps are not.
        self._calm_ns = thresholds.CALM_SCALE * max(
            float(np.ptp(np.quantile(side, thresholds.CALM_QUANTILES))) for side in self._rise.sides
        )
        self._tracks, self._steps = self._excess.total.shape
        self._min_ns = step_ns * thresholds.MIN_DELAY_IN_FEW_STEPS.get(
            self._steps, thresholds.MIN_DELAY
        )

    @property
    def noise_ns(self) -> float:
        """How much a rank's excess moves from step to step."""
        return _noise(self._excess.total)

    def uneven(self) -> Candidate:
        """Work that varies on all ranks, as sequences of different lengths make it."""
        total = self._excess.total * ~(self._excess.is_on_host & self._on_gpu)
        worst = total.max(axis=0)
        # A lone pause that dwarfs the rest is its rank's, and is priced by itself.
        is_usual = worst <= max(self._step_ns, thresholds.OVER_UNEVEN * np.median(worst))
        hits = (total > np.maximum(thresholds.MIN_PART_OF_WORST * worst, 0)) & is_usual
        return Candidate("uneven", hits, self._excess)

    def candidates(self, waits: CoreWaits) -> list[Candidate]:
        is_slow = self._always_slow(self._excess, self._min_ns)
        is_slow |= self._slow_stages(is_slow)
        if is_slow.all():
            return []
        excess, by_cause = self._peers.over(~is_slow), dict[str, BoolArray]()
        usual = waits.usual(~is_slow)
        for track in np.flatnonzero(is_slow).tolist():
            is_starved = waits.explains(excess, track, track, usual)
            cause = (NO_CORE if is_starved else cause_of(excess, track, self._on_gpu)).name
            by_cause.setdefault(cause, np.zeros((self._tracks, self._steps), bool))[track] = True
        lasting = [self._lasting(hits, excess) for hits in by_cause.values()]
        return lasting + list(self._pauses(~is_slow))

    def _lasting(self, hits: BoolArray, excess: Excess) -> Candidate:
        """A lasting excess, which may still have begun only after some steps."""
        typical = np.median(excess.total, axis=1, keepdims=True)
        slow = hits & (
            excess.total
            > np.minimum(
                thresholds.STEADY_PART * typical, typical - thresholds.DEVIATIONS * self.noise_ns
            )
        )
        if slow.any(axis=0).mean() > thresholds.NEARLY_ALL:
            return Candidate("constant", hits, excess)
        return Candidate("intermittent", slow, excess)

    def idle(self) -> tuple[BoolArray, float]:
        """The tracks that have far less to do than most, and by how much."""
        lacking = -self._excess.sides[0]
        tracks = self._stands_out(
            lacking, thresholds.MIN_LACKING * self._step_ns, thresholds.BEYOND_SCHEDULING_NS / 2
        )
        return tracks, float(np.median(lacking[tracks])) if tracks.any() else 0

    def _always_slow(self, excess: Excess, min_ns: float) -> BoolArray:
        is_slow = np.zeros(self._tracks, bool)
        for side in excess.sides:
            is_slow |= self._stands_out(side, min_ns, thresholds.SCHEDULER_SLICES_NS)
        # A phase is steadier than the whole step, so a small delay shows there first.
        for phase, name in enumerate(WORK):
            floor_ns = (
                thresholds.MIN_IN_A_PASS_NS
                if name in ("forward", "backward")
                else thresholds.MIN_ON_A_HOST_NS
            )
            is_slow |= self._stands_out(excess.by_phase[:, :, phase], min_ns, floor_ns)
        found: BoolArray = is_slow & (
            np.median(excess.total, axis=1) > thresholds.MIN_OF_WHOLE_STEP * min_ns
        )
        return found

    def _stands_out(self, excess: Durations, min_ns: float, min_on_a_host_ns: float) -> BoolArray:
        typical, noise_ns = np.median(excess, axis=1), _noise(excess)
        stands = typical > max(min_ns, thresholds.STANDARD_ERRORS * noise_ns / np.sqrt(self._steps))
        # Otherwise it comes and goes.
        stands &= np.quantile(
            excess, thresholds.STEADY_QUANTILE, axis=1
        ) > thresholds.STEADY_PART * typical - min(
            noise_ns, thresholds.STEADY_SLACK * self._calm_ns
        )
        if len(typical) >= thresholds.MIN_TRACKS_FOR_A_SPREAD and len(others := typical[~stands]):
            stands &= typical > np.median(others) + thresholds.DEVIATIONS * spread(others)
        if not self._on_gpu:
            min_on_a_host_ns = max(min_on_a_host_ns, thresholds.CHANCE_IN_ALL_NS / self._steps)
            stands &= typical > max(
                min_on_a_host_ns,
                min(thresholds.HOST_DEVIATIONS * noise_ns, thresholds.BEYOND_SCHEDULING_NS),
            )
        found: BoolArray = stands
        return found

    def _slow_stages(self, is_slow: BoolArray) -> BoolArray:
        """Tracks that are like their peers, but together slower than the other roles."""
        found = np.zeros(self._tracks, bool)
        for members in groups_of(self._peers.roles):
            others = ~is_slow & self._peers.comparable(members[0])
            others[members] = False
            if len(members) > 1 and others.sum() >= len(members) and not is_slow[members].any():
                min_ns = max(self._min_ns, self._step_ns * thresholds.MIN_BETWEEN_STAGES)
                excess = self._peers.over(others).total[members]
                typical = np.median(excess, axis=0, keepdims=True)
                is_part = np.median(excess, axis=1) > np.median(typical) / 2
                found[members] = (
                    is_part & self._stands_out(typical, min_ns, thresholds.SCHEDULER_SLICES_NS)[0]
                )
        return found

    def _pauses(self, is_open: BoolArray) -> Iterator[Candidate]:
        """Steps in which one track took far longer than both its peers and itself."""
        rise, excess = self._rise, self._sudden
        total = excess.total
        own_ns, host_ns = (
            thresholds.DEVIATIONS * min(_noise(side), self._calm_ns) for side in excess.sides
        )
        min_ns = np.where(excess.is_on_host, host_ns, own_ns).clip(
            min=self._step_ns * thresholds.MIN_DELAY
        )
        is_hit = (total > min_ns) & (rise.total > min_ns / 2) & is_open[:, None]
        phases = excess.by_phase.argmax(axis=2)
        for is_on_host, phase in np.unique([excess.is_on_host[is_hit], phases[is_hit]], axis=1).T:
            sizes = total * (excess.is_on_host == is_on_host) * is_open[:, None]
            here, elsewhere = sizes * (phases == phase), sizes * (phases != phase)
            hits = is_hit & (here > self._background_ns(elsewhere))
            is_slight = not self._on_gpu and here[hits].sum() < thresholds.CHANCE_IN_ALL_NS
            if is_slight or hits.any(axis=0).sum() < thresholds.MIN_HITS:
                continue
            rivals_ns = 0 if WORK[phase] in ("data", "gc") else _third_largest(elsewhere)
            if found := self._recurring(hits, excess) or self._rotating(hits, here, rivals_ns):
                yield found

    def _background_ns(self, elsewhere: Durations) -> float:
        """The pause that chance explains: what strikes other phases as hard is the scheduler."""
        if self._on_gpu:
            return min(
                float(np.median(elsewhere.max(axis=0))), thresholds.LONGEST_HICCUP * self._step_ns
            )
        return min(
            max(
                thresholds.OVER_SCHEDULING * _third_largest(elsewhere),
                thresholds.SCHEDULER_SLICES_NS,
            ),
            thresholds.BEYOND_SCHEDULING_NS,
        )

    def _recurring(self, hits: BoolArray, excess: Excess) -> Candidate | None:
        sizes, counts = excess.total * hits, hits.sum(axis=1)
        recurs = counts >= thresholds.MIN_HITS
        if not recurs.any():
            return None
        # One huge pause makes no pattern, and small ones beside the pattern are no part of it.
        means = np.array([np.median(own[own > 0]) * np.mean(own > 0) for own in sizes[recurs]])
        recurs[recurs] = means > max(
            thresholds.MIN_MEAN_OF_PAUSES * self._step_ns,
            thresholds.MIN_PART_OF_WORST * means.max(),
        )
        if not recurs.any() or recurs.sum() > len(recurs) / 2:
            return None
        strays = np.count_nonzero(sizes[~recurs] > np.median(sizes[recurs][hits[recurs]]) / 2)
        is_every_step = hits.any(axis=0).mean() > thresholds.NEARLY_ALL
        if strays > (
            0
            if is_every_step
            else max(thresholds.MAX_STRAYS, thresholds.MAX_STRAY_SHARE * counts[recurs].sum())
        ):
            return None
        return Candidate("intermittent", hits & recurs[:, None], excess)

    def _rotating(self, hits: BoolArray, sizes: Durations, rivals_ns: float) -> Candidate | None:
        """`rivals_ns` is how long pauses get in the other phases."""
        worst = (sizes * hits).max(axis=0)
        usual = np.median(worst[worst > 0])
        hits = sizes > thresholds.ROTATING_PART * usual
        steps = hits.any(axis=0)
        if (
            steps.sum() <= thresholds.MIN_HITS
            or usual * steps.mean() < thresholds.MIN_DELAY * self._step_ns
        ):
            return None
        if (
            steps.mean() < thresholds.NEARLY_ALL
            and usual < thresholds.OVER_OTHER_PHASES * rivals_ns
        ):
            return None
        # Among many ranks one is always last, but then another is close behind.
        if np.median(np.where(hits, 0, sizes).max(axis=0)) > usual / thresholds.ROTATING_LEAD:
            return None
        pattern = "rotating" if hits.any(axis=1).sum() > 1 else "intermittent"
        return Candidate(pattern, hits, self._sudden)


def _third_largest(sizes: Durations) -> float:
    """How long pauses get, leaving out one or two that are chance."""
    return float(np.sort(sizes.ravel())[-thresholds.MIN_HITS :][0])


def _noise(excess: Durations) -> float:
    return spread(excess - np.median(excess, axis=1, keepdims=True))
