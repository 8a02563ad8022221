"""Puts a confirmed candidate and its cost into a finding."""

from dataclasses import dataclass, replace

import numpy as np

from ranktape.analysis.cores.rule import CoreTime
from ranktape.analysis.cores.thresholds import EXPLAINS as WAIT_EXPLAINS
from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput.periods import Periods, lower_median
from ranktape.analysis.stacks import Stacks
from ranktape.analysis.stragglers import thresholds
from ranktape.analysis.stragglers.candidates import Candidate
from ranktape.analysis.stragglers.causes import COMPILING, IN_PHASE, NO_CORE, UNMARKED, cause_of
from ranktape.analysis.stragglers.core_waits import CoreWaits
from ranktape.analysis.stragglers.evidence import Comparison, Evidence, gather_evidence
from ranktape.analysis.stragglers.opaque_steps import explain_opaque
from ranktape.analysis.stragglers.peers import Peers
from ranktape.analysis.stragglers.shared_wait import costs_ns
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.breakdown.tracks import WORK
from ranktape.store.run import Run
from ranktape.util.wording import as_runs, capitalised, counted, duration, named_places, named_ranks

_MAX_PEERS, _MAX_STEPS_LISTED = 3, 1000
_SAME_SHARE = 0.05  # closer shares of the steps and of the run are given as one


@dataclass(frozen=True)
class Cost:
    """What a candidate costs in a mean step."""

    cost_ns: float  # were it the only fault
    gain_ns: float  # from fixing it alone
    step_ns: float
    is_replayed: bool
    joint_gain_ns: float = 0  # from fixing all the faults
    repeated_ns: float = 0  # once more, after the last step

    @property
    def is_hidden(self) -> bool:
        return (
            self.gain_ns < thresholds.HIDDEN_GAIN * self.cost_ns
            and self.cost_ns < thresholds.HIDDEN_COST * self.joint_gain_ns
        )


@dataclass(frozen=True)
class ComparedJob:
    run: Run
    breakdown: JobBreakdown
    matrix: StepMatrix
    peers: Peers
    stacks: Stacks
    periods: Periods | None
    run_ns: float
    waits: CoreWaits

    def share_of_run(self, cost: Cost) -> float:
        return min(self.total_ns(cost) / self.run_ns, 1)

    def compiling_ns(self, excess_ns: np.ndarray) -> float:
        """How much of an excess, shape (tracks, steps), is spent in torch.compile."""
        if self.periods is None:
            return 0
        own_ns = self.periods.marked_ns["compile"]
        return float(np.minimum(own_ns - lower_median(own_ns), excess_ns).max(axis=0).sum())

    def total_ns(self, cost: Cost) -> float:
        return cost.cost_ns * len(self.matrix.numbers) + cost.repeated_ns

    def who(self, candidate: Candidate) -> tuple[str, bool]:
        """The culprits in words, and whether that is a plural."""
        tracks, ranks = self.matrix.tracks, self.matrix.ranks(candidate.tracks)
        owners = np.array([track.process_id for track in tracks])
        if set(owners[candidate.tracks]) & set(owners[~candidate.tracks]) or not ranks:
            return self._devices_or_pids(candidate, ranks)
        rows = [self.breakdown.processes[owner] for owner in owners]
        nodes, pods = (np.array([row[key] or "" for row in rows]) for key in ("node", "pod"))
        own = sorted(set(nodes[candidate.tracks]) - {""})
        if len(ranks) > len(own) > 0 and (np.isin(nodes, own) == candidate.tracks).all():
            return f"{named_places(own)} ({named_ranks(ranks)})", len(own) > 1
        places = f" ({named_places(own, list(pods[candidate.tracks]))})" if 0 < len(own) < 4 else ""
        return named_ranks(ranks) + places, len(ranks) > 1

    def _devices_or_pids(self, candidate: Candidate, ranks: list[int]) -> tuple[str, bool]:
        tracks = [self.matrix.tracks[index] for index in np.flatnonzero(candidate.tracks)]
        pids = {self.breakdown.processes[track.process_id]["pid"] for track in tracks}
        owner = named_ranks(ranks) if ranks else f"pid {as_runs(pids)}"
        devices = {track.device for track in tracks if track.device is not None}
        of = f"GPU{'s' if len(devices) > 1 else ''} {as_runs(devices)} of " if devices else ""
        return of + owner, len(devices or pids) > 1


def describe(job: ComparedJob, candidate: Candidate, cost: Cost, is_healthy: np.ndarray) -> Finding:
    matrix, hits = job.matrix, candidate.hits
    sizes = candidate.excess.total * hits
    worst = int(sizes.sum(axis=1).argmax())
    starved = _starved(job, candidate, cost, worst, is_healthy)
    if starved:
        cause = NO_CORE
    elif job.compiling_ns(sizes) > thresholds.EXPLAINS * sizes.max(axis=0).sum():
        cause = COMPILING
    else:
        cause = cause_of(candidate.excess, hits, matrix.on_gpu)
        unknown = job.breakdown.unknown_phases[matrix.tracks[worst].process_id]
        if cause == IN_PHASE["other"] and "forward" in unknown:
            cause = UNMARKED
    steps = np.flatnonzero(hits[worst])
    is_peer = is_healthy if is_healthy.any() else ~hits[:, steps].any(axis=1)
    in_role = is_peer & (job.peers.roles == job.peers.roles[worst])
    peers = np.flatnonzero(in_role if in_role.any() else is_peer)[:_MAX_PEERS].tolist()
    cores = {}
    if starved:  # the operator or the line in which it lost its core is chance
        shortage, (own, usual) = job.waits.shortage(worst), starved
        cause = replace(cause, advice=shortage.advice)
        throttled = "cpu" if shortage.way == "quota" else None
        found = Evidence([_core_times(own, usual)], [], throttled, shortage.fact)
        times = {"on_cpu_ms": own.on_cpu_ns / 1e6, "wait_ms": own.wait_ns / 1e6}
        cores = {"cores": {"way": shortage.way, **times}}
    else:
        comparison = Comparison(worst, peers, steps, sizes[worst, steps].mean())
        found = gather_evidence(job.run, job.stacks, matrix, comparison, cause)
        if matrix.is_opaque and cause != COMPILING:
            cause, found.where = explain_opaque(matrix, job.stacks, candidate.excess, comparison)

    if job.periods and peers:
        cost = replace(cost, repeated_ns=job.periods.repeated_ns(worst, peers[0], found.where))

    _, is_plural = job.who(candidate)
    doing = cause.doing.replace("its ", "their ") if is_plural else cause.doing
    subject = "They spend" if is_plural else "It spends"
    if candidate.pattern in ("rotating", "uneven"):
        subject, doing = "The slow one spends", cause.doing
    is_stage = (
        len(set(job.peers.roles)) > 1 and not in_role.any() and candidate.pattern == "constant"
    )
    place = ", ".join(filter(None, (doing, found.where and f"at {found.where}")))
    sentences = (
        _delay(job, candidate, cost),
        f"{subject} that time {place}." if place else "",
        found.throttling if starved or (candidate.pattern != "rotating" and not is_plural) else "",
        "" if matrix.is_opaque and not matrix.keeps_in_step else _without(cost),
    )
    hit_steps = matrix.numbers[hits.any(axis=0)].tolist()
    lines = [_own_time(job, candidate), *_lateness(job, candidate), *found.lines]
    if (
        found.lines
        and not starved
        and candidate.tracks.sum() > 1
        and (ranks := job.matrix.ranks(np.arange(len(hits)) == worst))
    ):
        lines.insert(len(lines) - len(found.lines), f"The slowest is {named_ranks(ranks)}:")
    if candidate.pattern == "intermittent":
        last = " It pauses after the last step too." if cost.repeated_ns else ""
        lines.insert(0, f"The slow steps are {as_runs(hit_steps)}.{last}")
    tracks = [matrix.tracks[index] for index in np.flatnonzero(candidate.tracks)]
    return Finding(
        "straggler",
        job.matrix.ranks(candidate.tracks),
        " ".join(filter(None, sentences)),
        (
            "If it is a pipeline stage, move layers from it to the others. "
            if is_stage and not starved
            else ""
        )
        + cause.advice,
        cause.name,
        cost.cost_ns / 1e6,
        lines,
        {
            "pattern": candidate.pattern,
            "hosts": sorted(
                {job.breakdown.processes[track.process_id]["host"] for track in tracks} - {None}
            ),
            "devices": sorted({track.device for track in tracks if track.device is not None}),
            "steps": hit_steps[:_MAX_STEPS_LISTED],
            "seconds": job.total_ns(cost) / 1e9,
            "share_of_run": job.share_of_run(cost),
            "share_of_step": cost.cost_ns / cost.step_ns,
            "step_ms": cost.step_ns / 1e6,
            "step_ms_without": (cost.step_ns - cost.gain_ns) / 1e6,
            "is_replayed": cost.is_replayed,
            "excess_ms": dict(
                zip(
                    WORK, (candidate.excess.by_phase[hits].mean(axis=0) / 1e6).tolist(), strict=True
                )
            ),
            "places": found.places,
            "throttled": found.throttled,
            **cores,
        },
        found.where,
    )


def _starved(
    job: ComparedJob, candidate: Candidate, cost: Cost, worst: int, is_healthy: np.ndarray
) -> tuple[CoreTime, CoreTime] | None:
    """The culprits' times and their peers', if the excess is a wait for a core."""
    waits, rotates = job.waits, candidate.pattern in ("rotating", "uneven")
    usual = waits.usual(is_healthy & (not rotates))
    if usual is None or not waits.is_known[candidate.tracks].all():
        return None
    if rotates and not waits.is_by_step:
        is_starved = costs_ns(waits).mean() >= WAIT_EXPLAINS * cost.cost_ns
    else:
        is_starved = waits.explains(candidate.excess, candidate.hits, worst, usual)
    return waits.compare(candidate.hits, usual) if is_starved else None


def _core_times(own: CoreTime, usual: CoreTime) -> str:
    return (
        f"In a slow step its loop runs for {duration(own.on_cpu_ns)} and waits "
        f"{duration(own.wait_ns)} for a core, against the peers' {duration(usual.on_cpu_ns)} and "
        f"{duration(usual.wait_ns)}."
    )


def _delay(job: ComparedJob, candidate: Candidate, cost: Cost) -> str:
    who, is_plural = job.who(candidate)
    delay, share = duration(cost.cost_ns), f"{job.share_of_run(cost):.0%} of the run"
    of_steps = cost.cost_ns / cost.step_ns
    if of_steps - job.share_of_run(cost) > _SAME_SHARE:
        share = f"{of_steps:.0%} of the time in steps and {share}"
    hit, steps = int(candidate.hits.any(axis=0).sum()), candidate.hits.shape[1]
    if candidate.pattern in ("rotating", "uneven"):
        when = "each step" if hit == steps else f"{hit:,} of {steps:,} steps"
        return f"A different rank is slow in {when}, which costs {delay} a step, {share}."
    who, ending = capitalised(who), "" if is_plural else "s"
    if not job.peers.has_calls and not job.matrix.keeps_in_step:
        if job.matrix.is_opaque:  # the run need not wait for it
            share = f"{of_steps:.0%} of {'their' if is_plural else 'its'} time"
        mean = "" if hit == steps else f", on average ({hit:,} of {steps:,} steps are slow)"
        return f"{who} take{ending} {delay} longer than the others in a step{mean}, {share}."
    if cost.is_hidden:
        return f"{who} alone would add {delay} to a step."
    if hit == steps:
        return f"{who} delay{ending} every step by {delay}, {share}."
    pause = duration(cost.cost_ns * steps / hit)
    return f"{who} delay{ending} {hit:,} of {steps:,} steps by {pause} each, {share}."


def _without(cost: Cost) -> str:
    alone, joint = (duration(cost.step_ns - gain) for gain in (cost.gain_ns, cost.joint_gain_ns))
    if cost.is_hidden:
        return f"Another fault hides much of that. Without them all a step would take {joint}."
    rest = (
        f", and without all the faults {joint}"
        if cost.joint_gain_ns > thresholds.NOTABLE_JOINT_GAIN * cost.gain_ns
        else ""
    )
    return f"Without it a step would take {alone}{rest}."


def _own_time(job: ComparedJob, candidate: Candidate) -> str:
    usual, extra = (
        times[candidate.hits].mean()
        for times in (candidate.excess.usual_total, candidate.excess.total)
    )
    if job.matrix.is_opaque and not job.matrix.keeps_in_step:
        return f"A slow step takes {duration(usual + extra)}, against the peers' {duration(usual)}."
    by_phase = candidate.excess.by_phase[candidate.hits].mean(axis=0)
    large = [
        phase
        for phase in np.argsort(-by_phase)
        if by_phase[phase] > thresholds.MIN_PART_NAMED * extra
    ]
    parts = ", ".join(f"{WORK[phase]} +{duration(by_phase[phase])}" for phase in large)
    where = ""
    if job.matrix.on_gpu:
        is_on_host = candidate.excess.is_mostly_on_host(candidate.hits)
        where = " on the host" if is_on_host else " on the GPU"
    return (
        f"Own time{where}, without waits: {duration(usual + extra)} in a slow step, "
        f"against the peers' {duration(usual)}{f' ({parts})' if parts else ''}."
    )


def _lateness(job: ComparedJob, candidate: Candidate) -> list[str]:
    matches, matrix = job.breakdown.matches, job.matrix
    if matrix.keeps_in_step and not candidate.tracks.all():
        asleep_ns = matrix.asleep_ns[:, candidate.hits.any(axis=0)]
        own, theirs = (
            duration(asleep_ns[it].mean()) for it in (candidate.tracks, ~candidate.tracks)
        )
        return [f"Inside such a step the others sleep for {theirs}, against {own}."]
    if candidate.pattern != "constant" or not job.peers.has_calls:
        return []
    rows = np.concatenate(
        [matrix.calls_of(int(index), matches) for index in np.flatnonzero(candidate.tracks)]
    )
    collectives = matches.collective
    entered = np.intersect1d(collectives[rows], collectives[matches.is_last])
    last = np.unique(collectives[rows][matches.is_last[rows]])
    if not len(last):
        return []
    waits = matrix.waiting_ns
    return [
        f"Last to enter {len(last):,} of the {counted(len(entered), 'collective')} with a "
        f"latecomer. The others stand waiting for {duration(waits[~candidate.tracks].mean())} in a "
        f"step, against {duration(waits[candidate.tracks].mean())}."
    ]
