"""Prices each suspect by replaying the job without it, and keeps those that cost something."""

from dataclasses import dataclass, field

import numpy as np

from ranktape.analysis.findings import Finding, duration
from ranktape.analysis.stragglers.peers import Peers
from ranktape.analysis.stragglers.replay import Replay, Scenario
from ranktape.analysis.stragglers.suspects import Search, Suspect
from ranktape.analysis.stragglers.wording import Case, Price, describe
from ranktape.analysis.timing.grid import Grid
from ranktape.analysis.timing.lanes import OTHER, Label, Times
from ranktape.analysis.timing.survey import Survey
from ranktape.store.run import Run

_LEAST_COST, _LEAST_UNEVEN_COST = 0.04, 0.2  # of a step
_LEAST_UNEVEN_ON_HOSTS_NS = 40e6
_LEAST_MATCHED = 0.5
_MOST_PRICED = 4
_RARE = 0.3  # of the steps


@dataclass
class Judgement:
    findings: list[Finding] = field(default_factory=list)
    noise_ns: float = 0
    replay: dict[str, float] | None = None


def judge(run: Run, survey: Survey, grid: Grid) -> Judgement:
    """The grid has at least two lanes."""
    judgement = _judge(run, survey, grid, Peers(grid, survey.exchanges))
    held_ns = np.median(grid.times[:, :, Label.HELD], axis=1).max()
    if not judgement.findings and held_ns > _LEAST_COST * grid.step_ns.mean():
        return _judge(run, survey, grid, Peers(grid, survey.exchanges, blames_holds=True))
    return judgement


def _judge(run: Run, survey: Survey, grid: Grid, peers: Peers) -> Judgement:
    step_ns = float(grid.step_ns.mean())
    search = Search(peers, float(np.median(grid.step_ns)), grid.on_gpu)
    suspects = search.suspects()
    is_sound = np.ones(len(grid.lanes), bool)
    for suspect in suspects:
        is_sound &= ~suspect.lanes | (suspect.pattern == "rotating")
    case = Case(run, survey, grid, peers)
    suspects.sort(key=lambda it: -(it.excess.total * it.hits).max(axis=0).sum())
    suspects = suspects[:_MOST_PRICED] or [search.uneven()]
    removals = [peers.removal(it.excess.removable * it.hits[:, :, None]) for it in suspects]

    judgement = Judgement(noise_ns=search.noise_ns)
    if peers.has_calls and (survey.exchanges.collective >= 0).mean() >= _LEAST_MATCHED:
        prices = _replayed(case, removals, judgement)
    else:
        prices = [_unreplayed(case, it, step_ns) for it in suspects]
    for suspect, price in zip(suspects, prices, strict=True):
        if _is_worth_saying(suspect, price, grid):
            note = _as_housekeeping(case, suspect, price)
            judgement.findings.append(note or describe(case, suspect, price, is_sound))
    judgement.findings.sort(key=lambda it: -(it.cost_ms_per_step or 0))
    return judgement


def _replayed(case: Case, removals: list[Times], judgement: Judgement) -> list[Price]:
    replay = Replay(case.grid, case.survey.exchanges, case.peers.roles)
    lost = case.peers.unrecorded_waits
    mended = lost + sum(removals)
    scenarios = [Scenario(lost), Scenario(mended), Scenario(lost + case.peers.over_mean(), True)]
    if len(removals) > 1:
        scenarios += [Scenario(it) for own in removals for it in (mended - own, lost + own)]
    as_it_was, sound, balanced, *each = replay.step_ns(scenarios).tolist()
    judgement.replay = {
        "step_ms": replay.recorded_step_ns / 1e6,
        "replayed_step_ms": as_it_was / 1e6,
        "balanced_step_ms": balanced / 1e6,
        "slowdown": as_it_was / max(balanced, 1),
    }
    pairs = zip(each[::2], each[1::2], strict=True) if each else [(as_it_was, sound)]
    return [
        Price(alone - sound, as_it_was - without, replay.recorded_step_ns, True)
        for alone, without in pairs
    ]


def _unreplayed(case: Case, suspect: Suspect, step_ns: float) -> Price:
    """Ranks that do not wait for each other lose only their own time."""
    sizes = (suspect.excess.total * suspect.hits)[suspect.lanes]
    if not sizes.size or suspect.lanes.all():
        return Price(0, 0, step_ns, False)
    times = case.grid.times
    paces = times.sum(axis=2).mean(axis=1)
    own_ns = float(paces[suspect.lanes].mean())
    if case.peers.has_calls or case.peers.waits_unseen:
        cost_ns = float(sizes.max(axis=0).mean())
        if suspect.excess.is_on_host[suspect.hits].mean() > 0.5:  # only as far as its GPU starved
            cost_ns = min(
                cost_ns, times[suspect.lanes, :, Label.STARVED : Label.HELD].sum(axis=2).mean()
            )
    else:
        cost_ns = min(float(sizes.mean()), own_ns - float(np.median(paces[~suspect.lanes])))
    return Price(float(cost_ns), float(cost_ns), own_ns, False)


def _is_worth_saying(suspect: Suspect, price: Price, grid: Grid) -> bool:
    if suspect.pattern != "uneven":
        return price.cost_ns > _LEAST_COST * price.step_ns
    least_ns = max(
        _LEAST_UNEVEN_COST * price.step_ns, _LEAST_UNEVEN_ON_HOSTS_NS * (not grid.on_gpu)
    )
    # One rank's one long pause is not unevenness.
    return (
        price.is_replayed
        and price.cost_ns > least_ns
        and suspect.lanes.sum() > 1
        and _waits_recur(grid)
    )


def _waits_recur(grid: Grid) -> bool:
    waits = grid.waiting_ns.mean(axis=0)
    return len(waits) > 4 and np.median(waits) > waits.mean() / 2


def _as_housekeeping(case: Case, suspect: Suspect, price: Price) -> Finding | None:
    """Rank 0 alone, now and then, in no phase of training: a checkpoint that left no range."""
    hits = suspect.hits
    is_rare = suspect.pattern == "intermittent" and hits.any(axis=0).mean() <= _RARE
    if not is_rare or case.grid.ranks(suspect.lanes) != [0]:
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
