"""Replays the job without each candidate's excess, and confirms those that cost something."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput.periods import Periods
from ranktape.analysis.report import ReplayFacts
from ranktape.analysis.stacks import Stacks
from ranktape.analysis.stragglers import thresholds
from ranktape.analysis.stragglers.candidates import Candidate, CandidateSearch
from ranktape.analysis.stragglers.core_waits import CoreWaits
from ranktape.analysis.stragglers.peers import Peers
from ranktape.analysis.stragglers.replay import Replay, Scenario
from ranktape.analysis.stragglers.shared_wait import costs_ns, describe_shared, do_all_wait
from ranktape.analysis.stragglers.wording import ComparedJob, Cost, describe
from ranktape.arrays.grouping import BoolArray, FloatArray
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import OTHER, TimeCategory
from ranktape.store.run import Run
from ranktape.util.wording import capitalised, duration, named_ranks


@dataclass
class StragglerResult:
    findings: list[Finding] = field(default_factory=list)
    noise_ns: float = 0
    replay: ReplayFacts | None = None
    peers: Peers | None = None  # the comparison that the findings rest on
    lost_ns: float = 0  # through all the faults together, over all timed steps, but for compiling
    excess_ns: FloatArray | None = None  # (tracks, steps): what the faults account for

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_fault]


def find_stragglers(
    run: Run,
    breakdown: JobBreakdown,
    matrix: StepMatrix,
    stacks: Stacks,
    periods: Periods | None,
    run_ns: float,
    waits: CoreWaits,
) -> StragglerResult:
    """The matrix must have at least two tracks. `run_ns` is what shares of the run are of."""
    peers = Peers(matrix, breakdown.matches)
    job = ComparedJob(run, breakdown, matrix, peers, stacks, periods, run_ns, waits)
    result = _search(job)
    held_ns = np.median(matrix.times[:, :, TimeCategory.IDLE_UNEXPLAINED], axis=1).max()
    if not result.faults and held_ns > thresholds.MIN_COST * matrix.step_ns.mean():
        result = _search(
            replace(job, peers=Peers(matrix, breakdown.matches, blames_idle_gpus=True))
        )
    return _with_shared_wait(job, result)


def _with_shared_wait(job: ComparedJob, result: StragglerResult) -> StragglerResult:
    """Where all ranks lack cores, which of them is last is the scheduler's choice."""
    waits, ranks = job.waits, {track.rank for track in job.matrix.tracks}
    if not waits.is_known.any():
        return result
    shortage = waits.shortage(int(np.nanargmax(waits.wait_ns.sum(axis=1))))
    are_crowded = shortage.way in ("ranks", "pinned") and ranks == set(shortage.sharers)
    alike = [
        fault
        for fault in result.faults
        if fault.cause == "cpu"
        and (are_crowded or fault.details["pattern"] in ("rotating", "uneven"))
    ]
    # A node that others keep busy is only noted, unless that makes the ranks wait for each other.
    is_own_doing = shortage.way not in (None, "neighbour")
    if not alike and (result.faults or not is_own_doing or not do_all_wait(waits)):
        return result
    if len(alike) < len(result.faults):  # another fault hides some of the waiting
        cost_ns = 1e6 * max(fault.cost_ms_per_step or 0 for fault in alike)
    else:
        cost_ns = float(costs_ns(waits).mean())
        result.lost_ns = cost_ns * len(job.matrix.numbers)
    result.findings = [finding for finding in result.findings if finding not in alike]
    result.findings.append(
        describe_shared(waits, job.breakdown, job.run_ns, cost_ns, is_fault=True)
    )
    return result


def _search(job: ComparedJob) -> StragglerResult:
    run, breakdown, matrix, peers = job.run, job.breakdown, job.matrix, job.peers
    search = CandidateSearch(peers, float(np.median(matrix.step_ns)), matrix.on_gpu)
    result = StragglerResult(noise_ns=search.noise_ns, peers=peers)
    candidates = search.candidates(job.waits)
    candidates.sort(
        key=lambda candidate: -(candidate.excess.total * candidate.hits).max(axis=0).sum()
    )
    can_replay = (
        peers.has_calls and (breakdown.matches.collective >= 0).mean() >= thresholds.MIN_MATCHED
    )
    can_replay = can_replay and matrix.is_detailed.any()
    replay = Replay(run, matrix, breakdown.matches, peers.roles) if can_replay else None
    facts = result.replay = _replay_facts(replay, peers) if replay else None

    def with_significant_cost(tried: list[Candidate]) -> list[tuple[Candidate, Cost]]:
        costs = (
            _replayed(replay, job, tried, facts["replayed_step_ms"] * 1e6)
            if replay and facts and tried
            else [_unreplayed(job, candidate) for candidate in tried]
        )
        return [pair for pair in zip(tried, costs, strict=True) if _is_significant(*pair, matrix)]

    confirmed = with_significant_cost(
        candidates[: thresholds.MAX_REPLAYED]
    ) or with_significant_cost([search.uneven()])
    if len(confirmed) < len(candidates):  # replayed again, now that the rest stay as they were
        confirmed = with_significant_cost([candidate for candidate, _ in confirmed])
    is_healthy = np.ones(len(matrix.tracks), bool)
    for candidate, _ in confirmed:
        is_healthy &= ~candidate.tracks
    faults = []
    for candidate, cost in sorted(confirmed, key=lambda pair: -pair[1].cost_ns):
        note = _as_housekeeping(job, candidate, cost)
        result.findings.append(note or describe(job, candidate, cost, is_healthy))
        faults += [] if note else [(candidate, cost)]
    if faults:
        gain_ns = max(max(cost.cost_ns, cost.joint_gain_ns) for _, cost in faults)
        sizes = [candidate.excess.total * candidate.hits for candidate, _ in faults]
        result.excess_ns = np.max(sizes, axis=0).astype(np.float64)
        result.lost_ns = max(gain_ns * len(matrix.numbers) - job.compiling_ns(result.excess_ns), 0)
    if not confirmed:
        result.findings += _lightly_loaded(matrix, search)
    return result


def _replayed(
    replay: Replay, job: ComparedJob, candidates: list[Candidate], as_it_was: float
) -> list[Cost]:
    """Each candidate's cost. Gains do not add up: of two slow ranks, one fix may save nothing."""
    peers = job.peers
    removals = [
        peers.removal(candidate.excess.removable * candidate.hits[:, :, None])
        for candidate in candidates
    ]
    base = peers.unrecorded_waits
    repaired = base + sum(removals)
    healthy = replay.step_ns(Scenario(repaired))
    # The step with only that fault left, and with only that fault gone.
    pairs = [(as_it_was, healthy)]
    if len(removals) > 1:
        pairs = [
            (replay.step_ns(Scenario(repaired - own)), replay.step_ns(Scenario(base + own)))
            for own in removals
        ]
    costs = [
        Cost(
            alone - healthy, as_it_was - without, replay.recorded_step_ns, True, as_it_was - healthy
        )
        for alone, without in pairs
    ]
    if replay.covers.all():
        return costs
    return [
        _over_all_steps(job, *pair, replay.covers) for pair in zip(candidates, costs, strict=True)
    ]


def _over_all_steps(
    job: ComparedJob, candidate: Candidate, cost: Cost, replayed: BoolArray
) -> Cost:
    """Scales a cost to all steps, taking their excess to cost as in the replayed ones."""
    sizes = (candidate.excess.total * candidate.hits).max(axis=0).clip(min=0)
    if sizes[replayed].mean() <= sizes.mean() / thresholds.MAX_SCALE:
        return _unreplayed(job, candidate)
    scale = float(sizes.mean() / sizes[replayed].mean())
    step_ns = float(job.matrix.step_ns.mean())
    return Cost(
        scale * cost.cost_ns, scale * cost.gain_ns, step_ns, True, scale * cost.joint_gain_ns
    )


def _replay_facts(replay: Replay, peers: Peers) -> ReplayFacts:
    as_it_was = replay.step_ns(Scenario(peers.unrecorded_waits))
    balanced = replay.step_ns(Scenario(peers.unrecorded_waits + peers.over_mean(), evens=True))
    return {
        "steps": int(replay.covers.sum()),
        "step_ms": replay.recorded_step_ns / 1e6,
        "replayed_step_ms": as_it_was / 1e6,
        "balanced_step_ms": balanced / 1e6,
        "slowdown": as_it_was / max(balanced, 1),
    }


def _lightly_loaded(matrix: StepMatrix, search: CandidateSearch) -> Iterator[Finding]:
    tracks, lacking_ns = search.idle()
    if (ranks := matrix.ranks(tracks)) and not set(ranks) & set(matrix.ranks(~tracks)):
        verb = "works" if len(ranks) == 1 else "work"
        summary = (
            f"{capitalised(named_ranks(ranks))} {verb} {duration(lacking_ns)} less in a step than "
            "the others. If all should do the same, it is the others that are slow."
        )
        yield Finding("light_rank", ranks, summary)


def _unreplayed(job: ComparedJob, candidate: Candidate) -> Cost:
    """The cost without a replay. Ranks that wait for nobody lose only their own time."""
    sizes = (candidate.excess.total * candidate.hits)[candidate.tracks]
    if not sizes.size or candidate.tracks.all():
        return Cost(0, 0, float(job.matrix.step_ns.mean()), False)
    times = job.matrix.times
    paces = times.sum(axis=2).mean(axis=1)
    own_ns = float(paces[candidate.tracks].mean())
    if job.peers.has_calls or job.peers.waits_unseen or job.matrix.keeps_in_step:
        cost_ns = float(sizes.max(axis=0).mean())
        if candidate.excess.is_mostly_on_host(candidate.hits):  # only as far as its GPU starved
            cost_ns = min(
                cost_ns,
                times[
                    candidate.tracks,
                    :,
                    TimeCategory.IDLE_HOST_BOUND : TimeCategory.IDLE_UNEXPLAINED,
                ]
                .sum(axis=2)
                .mean(),
            )
    else:
        cost_ns = min(float(sizes.mean()), own_ns - float(np.median(paces[~candidate.tracks])))
    return Cost(float(cost_ns), float(cost_ns), own_ns, False)


def _is_significant(candidate: Candidate, cost: Cost, matrix: StepMatrix) -> bool:
    if candidate.pattern != "uneven":
        return cost.cost_ns > thresholds.MIN_COST * cost.step_ns
    min_ns = max(
        thresholds.MIN_UNEVEN_COST * cost.step_ns,
        0 if matrix.on_gpu else thresholds.BEYOND_SCHEDULING_NS,
    )
    # One rank's one long pause is not unevenness.
    return (
        cost.is_replayed
        and cost.cost_ns > min_ns
        and candidate.tracks.sum() > 1
        and _waits_recur(matrix)
    )


def _waits_recur(matrix: StepMatrix) -> bool:
    waits = matrix.waiting_ns.mean(axis=0)
    return len(waits) >= thresholds.MIN_UNEVEN_STEPS and np.median(waits) > waits.mean() / 2


def _as_housekeeping(job: ComparedJob, candidate: Candidate, cost: Cost) -> Finding | None:
    """Rank 0 alone, now and then, in no phase of training, and cheaply: logging or the like."""
    hits, share = candidate.hits, job.share_of_run(cost)
    if share >= thresholds.MAX_HOUSEKEEPING:
        return None
    is_rare = candidate.pattern == "intermittent" and hits.any(axis=0).mean() <= thresholds.RARE
    if not is_rare or job.matrix.ranks(candidate.tracks) != [0]:
        return None
    if candidate.excess.by_phase[hits].mean(axis=0).argmax() != OTHER:
        return None
    pause = duration(candidate.excess.total[hits].mean())
    summary = (
        f"Rank 0 pauses for {pause} outside the training phases in {hits.sum():,} of "
        f"{hits.shape[1]:,} steps, as a checkpoint or logging makes it. That is "
        f"{share:.0%} of the run."
    )
    return Finding("checkpoint", [0], summary, cost_ms_per_step=cost.cost_ns / 1e6)
