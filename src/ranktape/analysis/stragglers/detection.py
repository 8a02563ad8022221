"""Prices each suspect by replaying the job without it, and keeps those that cost something."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ranktape.analysis.findings import Finding
from ranktape.analysis.report import ReplayFacts
from ranktape.analysis.stragglers.candidates import Candidate, Search
from ranktape.analysis.stragglers.peers import Peers
from ranktape.analysis.stragglers.replay import Replay, Scenario
from ranktape.analysis.stragglers.wording import Case, Price, describe
from ranktape.arrays.grouping import BoolArray
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import OTHER, TimeCategory
from ranktape.store.run import Run
from ranktape.util.wording import capitalised, duration, named_ranks

_MIN_COST, _MIN_UNEVEN_COST = 0.04, 0.2  # of a step
_MIN_UNEVEN_ON_HOSTS_NS = 40e6
_MIN_MATCHED = 0.85  # the wait in an unmatched call stays in every replay
_MAX_PRICED = 4
_MAX_SCALED = 4
_RARE = 0.3  # of the steps


@dataclass
class StragglerResult:
    findings: list[Finding] = field(default_factory=list)
    noise_ns: float = 0
    replay: ReplayFacts | None = None
    peers: Peers | None = None  # the comparison that the findings rest on


def find_stragglers(run: Run, breakdown: JobBreakdown, matrix: StepMatrix) -> StragglerResult:
    """The grid has at least two lanes."""
    judgement = _judge(run, breakdown, matrix, Peers(matrix, breakdown.matches))
    held_ns = np.median(matrix.times[:, :, TimeCategory.HELD], axis=1).max()
    if (
        not any(finding.is_fault for finding in judgement.findings)
        and held_ns > _MIN_COST * matrix.step_ns.mean()
    ):
        return _judge(run, breakdown, matrix, Peers(matrix, breakdown.matches, blames_holds=True))
    return judgement


def _judge(run: Run, breakdown: JobBreakdown, matrix: StepMatrix, peers: Peers) -> StragglerResult:
    search = Search(peers, float(np.median(matrix.step_ns)), matrix.on_gpu)
    case, judgement = (
        Case(run, breakdown, matrix, peers),
        StragglerResult(noise_ns=search.noise_ns, peers=peers),
    )
    suspects = search.suspects()
    suspects.sort(
        key=lambda candidate: -(candidate.excess.total * candidate.hits).max(axis=0).sum()
    )
    can_replay = peers.has_calls and (breakdown.matches.collective >= 0).mean() >= _MIN_MATCHED
    can_replay = can_replay and matrix.is_detailed.any()
    replay = Replay(matrix, breakdown.matches, peers.roles) if can_replay else None

    def costly(tried: list[Candidate]) -> list[tuple[Candidate, Price]]:
        prices = (
            _replayed(replay, case, tried)
            if replay and tried
            else [_unreplayed(case, candidate) for candidate in tried]
        )
        return [it for it in zip(tried, prices, strict=True) if _is_worth_saying(*it, matrix)]

    guilty = costly(suspects[:_MAX_PRICED]) or costly([search.uneven()])
    if len(guilty) < len(suspects):  # priced again, now that the rest stay as they were
        guilty = costly([suspect for suspect, _ in guilty])
    is_sound = np.ones(len(matrix.tracks), bool)
    for suspect, _ in guilty:
        is_sound &= ~suspect.tracks
    for suspect, price in sorted(guilty, key=lambda it: -it[1].cost_ns):
        note = _as_housekeeping(case, suspect, price)
        judgement.findings.append(note or describe(case, suspect, price, is_sound))
    if not guilty:
        judgement.findings += _lightly_loaded(matrix, search)
    judgement.replay = _in_all(replay, peers) if replay else None
    return judgement


def _replayed(replay: Replay, case: Case, suspects: list[Candidate]) -> list[Price]:
    """Gains do not add up: of two equally slow ranks, mending one saves nothing."""
    peers = case.peers
    removals = [
        peers.removal(candidate.excess.removable * candidate.hits[:, :, None])
        for candidate in suspects
    ]
    base = peers.unrecorded_waits
    mended = base + sum(removals)
    each = (
        [it for own in removals for it in (mended - own, base + own)] if len(removals) > 1 else []
    )
    as_it_was, sound, *times = replay.step_ns(list(map(Scenario, (base, mended, *each)))).tolist()
    pairs = zip(times[::2], times[1::2], strict=True) if times else [(as_it_was, sound)]
    prices = [
        Price(alone - sound, as_it_was - without, replay.recorded_step_ns, True, as_it_was - sound)
        for alone, without in pairs
    ]
    if replay.covers.all():
        return prices
    return [_over_all_steps(case, *it, replay.covers) for it in zip(suspects, prices, strict=True)]


def _over_all_steps(case: Case, suspect: Candidate, price: Price, replayed: BoolArray) -> Price:
    """Each step's excess is taken to cost as it did in those that were replayed."""
    sizes = (suspect.excess.total * suspect.hits).max(axis=0).clip(min=0)
    if sizes[replayed].mean() <= sizes.mean() / _MAX_SCALED:
        return _unreplayed(case, suspect)
    scale = float(sizes.mean() / sizes[replayed].mean())
    step_ns = float(case.matrix.step_ns.mean())
    return Price(
        scale * price.cost_ns, scale * price.gain_ns, step_ns, True, scale * price.joint_gain_ns
    )


def _in_all(replay: Replay, peers: Peers) -> ReplayFacts:
    base = peers.unrecorded_waits
    scenarios = [Scenario(base), Scenario(base + peers.over_mean(), evens=True)]
    as_it_was, balanced = replay.step_ns(scenarios).tolist()
    return {
        "steps": int(replay.covers.sum()),
        "step_ms": replay.recorded_step_ns / 1e6,
        "replayed_step_ms": as_it_was / 1e6,
        "balanced_step_ms": balanced / 1e6,
        "slowdown": as_it_was / max(balanced, 1),
    }


def _lightly_loaded(matrix: StepMatrix, search: Search) -> Iterator[Finding]:
    tracks, lacking_ns = search.idle()
    if (ranks := matrix.ranks(tracks)) and not set(ranks) & set(matrix.ranks(~tracks)):
        verb = "works" if len(ranks) == 1 else "work"
        summary = (
            f"{capitalised(named_ranks(ranks))} {verb} {duration(lacking_ns)} less in a step than "
            "the others. If all should do the same, it is the others that are slow."
        )
        yield Finding("light_rank", ranks, summary)


def _unreplayed(case: Case, suspect: Candidate) -> Price:
    """Ranks that do not wait for each other lose only their own time."""
    sizes = (suspect.excess.total * suspect.hits)[suspect.tracks]
    if not sizes.size or suspect.tracks.all():
        return Price(0, 0, float(case.matrix.step_ns.mean()), False)
    times = case.matrix.times
    paces = times.sum(axis=2).mean(axis=1)
    own_ns = float(paces[suspect.tracks].mean())
    if case.peers.has_calls or case.peers.waits_unseen:
        cost_ns = float(sizes.max(axis=0).mean())
        if suspect.excess.is_mostly_on_host(suspect.hits):  # only as far as its GPU starved
            cost_ns = min(
                cost_ns,
                times[suspect.tracks, :, TimeCategory.STARVED : TimeCategory.HELD]
                .sum(axis=2)
                .mean(),
            )
    else:
        cost_ns = min(float(sizes.mean()), own_ns - float(np.median(paces[~suspect.tracks])))
    return Price(float(cost_ns), float(cost_ns), own_ns, False)


def _is_worth_saying(suspect: Candidate, price: Price, matrix: StepMatrix) -> bool:
    if suspect.pattern != "uneven":
        return price.cost_ns > _MIN_COST * price.step_ns
    least_ns = max(_MIN_UNEVEN_COST * price.step_ns, _MIN_UNEVEN_ON_HOSTS_NS * (not matrix.on_gpu))
    # One rank's one long pause is not unevenness.
    return (
        price.is_replayed
        and price.cost_ns > least_ns
        and suspect.tracks.sum() > 1
        and _waits_recur(matrix)
    )


def _waits_recur(matrix: StepMatrix) -> bool:
    waits = matrix.waiting_ns.mean(axis=0)
    return len(waits) > 4 and np.median(waits) > waits.mean() / 2


def _as_housekeeping(case: Case, suspect: Candidate, price: Price) -> Finding | None:
    """Rank 0 alone, now and then, in no phase of training: a checkpoint that left no range."""
    hits = suspect.hits
    is_rare = suspect.pattern == "intermittent" and hits.any(axis=0).mean() <= _RARE
    if not is_rare or case.matrix.ranks(suspect.tracks) != [0]:
        return None
    if suspect.excess.by_phase[hits].mean(axis=0).argmax() != OTHER:
        return None
    each = duration(suspect.excess.total[hits].mean())
    summary = (
        f"Rank 0 pauses for {each} outside the training phases in {hits.sum():,} of "
        f"{hits.shape[1]:,} steps, as a checkpoint or logging makes it. That is "
        f"{price.cost_ns / price.step_ns:.0%} of the run."
    )
    return Finding("checkpoint", [0], summary, cost_ms_per_step=price.cost_ns / 1e6)
