"""Explains ranks that have waited too long for others."""

from ranktape.analysis.failures import benign_pauses
from ranktape.analysis.failures.benign_pauses import Excuse
from ranktape.analysis.failures.describe import call_of, ending, portrayed, whereabouts, who
from ranktape.analysis.failures.final_state import SECOND, FinalState, Rank
from ranktape.analysis.failures.waits import Chains, Wait
from ranktape.analysis.findings import Finding
from ranktape.util.wording import agreeing, capitalised, duration, named_ranks

_CLOCK_ERROR_NS = 2 * SECOND  # between hosts
_FROZEN_NS = 5 * SECOND
_LONGEST_BUSY_NS = 600 * SECOND
_MAX_LINKS = 4


def stalled_waits(scene: FinalState, waits: list[Wait]) -> list[Wait]:
    """Once a rank has timed out, it no longer matters what the job got over before."""
    return [
        wait
        for wait in waits
        if wait.waited_ns > (scene.least_stall_ns if wait.gave_up else scene.stall_ns)
    ]


def explain_stall(scene: FinalState, chains: Chains) -> Finding | None:
    if roots := chains.roots():
        present = [scene.ranks[root] for root in roots if root in scene.ranks]
        return _behind(scene, chains, present) if present else _missing(scene, chains, roots)
    if cycle := chains.cycle():
        return _deadlock(scene, chains, cycle)
    wait = next((each for each in chains.waits if not each.awaited), None)
    return _all_entered(scene, chains, wait) if wait else None


def _waiting(
    scene: FinalState, chains: Chains, besides: list[int]
) -> tuple[str, dict[str, object]]:
    """ "Ranks 0, 2 have waited 12 s", and the same as details."""
    ranks = sorted(chains.waiting - set(besides))
    longest_ns = max(wait.waited_ns for wait in chains.waits)
    is_over = all(scene.ranks[rank].has_ended for rank in ranks)
    verb = "waited" if is_over else agreeing(ranks, "has waited", "have waited")
    end = (
        ", until the call failed" if is_over and any(wait.gave_up for wait in chains.waits) else ""
    )
    return (
        f"{capitalised(named_ranks(ranks))} {verb} {duration(longest_ns)}{end}.",
        {"waiting_ranks": ranks, "seconds": round(longest_ns / 1e9, 3)},
    )


def _links(waits: list[Wait]) -> list[str]:
    return [
        f"In {call_of(each)}, {named_ranks(each.waiters)} waited for {named_ranks(each.awaited)}."
        for each in [wait for wait in waits if wait.awaited][:_MAX_LINKS]
    ]


def _worked_on_ns(scene: FinalState, rank: Rank, wait: Wait) -> int:
    """For how long the rank kept working after the others began to wait."""
    neighbours = [n for n in wait.waiters if scene.ranks[n].host == rank.host]
    began_ns = min(wait.waiters[it].start_ns for it in neighbours or wait.waiters)
    return max(0, rank.active_ns - began_ns)


def _is_stuck(scene: FinalState, rank: Rank, wait: Wait, waited_ns: int) -> bool:
    if rank.is_cut:
        return False
    if wait.reason in ("kernel_not_started", "frozen"):
        return True
    worked_ns = _worked_on_ns(scene, rank, wait)
    # One that worked on, as in an evaluation, may pause for as long again.
    if rank.silent_ns > max(
        scene.least_stall_ns, min(worked_ns, benign_pauses.WORKING.most_silent_ns)
    ):
        return True
    # Its own signs of life come only once a second, and not at all if it is frozen.
    is_near = any(scene.ranks[waiter].host == rank.host for waiter in wait.waiters)
    slack_ns = 0 if is_near else _CLOCK_ERROR_NS
    least_ns = scene.least_stall_ns if rank.has_ended else max(scene.least_stall_ns, _FROZEN_NS)
    return worked_ns <= scene.least_stall_ns + slack_ns and (
        waited_ns - worked_ns > least_ns + slack_ns
    )


def _excuse(scene: FinalState, rank: Rank, wait: Wait, waited_ns: int) -> Excuse | None:
    if excuse := benign_pauses.excuse_of(scene, rank, wait):
        return excuse
    if _is_stuck(scene, rank, wait, waited_ns):
        return None
    excuse = benign_pauses.occupation_of(rank, rank.active_ns - waited_ns)
    # Operators with no batch and no end in sight are a loop that never exits.
    spins = excuse is benign_pauses.WORKING and rank.batch_ns < rank.active_ns - waited_ns // 2
    return None if spins and (wait.gave_up or waited_ns > _LONGEST_BUSY_NS) else excuse


def _behind(scene: FinalState, chains: Chains, roots: list[Rank]) -> Finding | None:
    waited_ns = max(wait.waited_ns for wait in chains.waits)
    wait_for: dict[int, Wait] = {}
    for wait in sorted(
        chains.waits, key=lambda wait: (wait.is_pair, len(wait.waiters)), reverse=True
    ):
        wait_for |= dict.fromkeys(wait.awaited, wait)
    # A rank that finished without a pause did not hang: it left early.
    roots = [
        rank
        for rank in roots
        if not rank.is_cut and (rank.state != "finished" or rank.silent_ns > scene.stall_ns)
    ]
    excused = {rank.rank: _excuse(scene, rank, wait_for[rank.rank], waited_ns) for rank in roots}
    if stuck := [rank for rank in roots if not excused[rank.rank]]:
        return _hang(scene, chains, stuck, wait_for[stuck[0].rank])
    if not roots or not (excuse := excused[roots[0].rank]):
        return None
    alike = [rank for rank in roots if excused[rank.rank] == excuse]
    return _note(scene, chains, alike, wait_for[alike[0].rank], excuse)


def _hang(scene: FinalState, chains: Chains, stuck: list[Rank], wait: Wait) -> Finding:
    numbers, first = [rank.rank for rank in stuck], stuck[0]
    waiting, details = _waiting(scene, chains, numbers)
    verb = "hung" if first.has_ended else agreeing(stuck, "hangs", "hang")
    it, its = agreeing(stuck, "it", "they"), agreeing(stuck, "its", "their")
    cause, advice = "other", f"Find what blocks rank {first.rank} there."
    if wait.reason == "kernel_not_started":
        what = f"on the GPU: {its} kernel of {call_of(wait)} never started, while the others' did."
        cause, advice = "kernels", f"Look at rank {first.rank}'s last kernels, and at its GPU."
    elif wait.reason == "frozen":
        what = f"in {call_of(wait)}, where {its} Python stopped running altogether."
        advice = f"See whether rank {first.rank} was stopped by a signal, a debugger or its node."
    else:
        deed = f"answered {named_ranks(wait.waiters)}'s" if wait.is_pair else "entered"
        what = f"{whereabouts(scene, first)}. {capitalised(it)} never {deed} {call_of(wait)}."
    if not scene.present_stack(first):
        advice += " No Python stack was taken after it stopped; `py-spy dump` shows a live one."
    evidence = _links(chains.waits)
    if first.has_ended:
        evidence.append(f"In the end rank {first.rank} {_was(first)}.")
    summary = f"{capitalised(who(stuck))} {verb} {what} {waiting}"
    details["reason"] = wait.reason
    finding = Finding("hang", numbers, summary, advice, cause, None, evidence, details)
    return portrayed(scene, finding, stuck, wait)


def _was(rank: Rank) -> str:
    return ending(rank) if rank.exit_code is not None else f"was {ending(rank)}"


def _note(
    scene: FinalState, chains: Chains, ranks: list[Rank], wait: Wait, excuse: Excuse
) -> Finding:
    waiting, details = _waiting(scene, chains, [rank.rank for rank in ranks])
    verb = agreeing(ranks, "was", "were") if ranks[0].has_ended else agreeing(ranks, "is", "are")
    summary = f"{capitalised(who(ranks))} {verb} {excuse.doing}. {waiting}"
    advice = "If that was a timeout, give init_process_group a longer one." if wait.gave_up else ""
    details["reason"] = excuse.kind
    finding = Finding(excuse.kind, [], summary, advice, evidence=_links([wait]), details=details)
    return portrayed(scene, finding, ranks, wait)


def _missing(scene: FinalState, chains: Chains, missing: list[int]) -> Finding:
    wait = next(each for each in chains.waits if each.reason == "missing")
    waiting, details = _waiting(scene, chains, [])
    summary = (
        f"The job hangs in {call_of(wait)}, which every recorded member entered, "
        f"and {named_ranks(missing)} left no trace. {waiting}"
    )
    advice = "The cause is probably on a rank that is missing. Record every rank into one output."
    details["reason"] = "missing"
    return portrayed(scene, Finding("hang", missing, summary, advice, details=details), [], wait)


def _deadlock(scene: FinalState, chains: Chains, cycle: list[Wait]) -> Finding:
    awaited = {rank for wait in cycle for rank in wait.awaited}
    members = sorted(awaited & {rank for wait in cycle for rank in wait.waiters})
    odd = min(cycle, key=lambda wait: len(wait.waiters))
    is_minority = len(cycle) == 2 and 2 * len(odd.waiters) < sum(
        len(wait.waiters) for wait in cycle
    )
    culprits = sorted(odd.waiters) if is_minority else members
    waiting, details = _waiting(scene, chains, culprits if is_minority else [])
    ranks = [scene.ranks[culprit] for culprit in culprits]
    if is_minority:
        usual = next(wait for wait in cycle if wait is not odd)
        what = f"entered {call_of(odd)} while the others entered {call_of(usual)}: a deadlock."
    else:
        what = "wait for each other in a cycle: a deadlock."
    summary = f"{capitalised(who(ranks))} {what} {waiting}"
    advice = "Make every rank issue its collectives, sends and receives in a matching order."
    details["reason"] = "cycle"
    finding = Finding("hang", culprits, summary, advice, evidence=_links(cycle), details=details)
    return portrayed(scene, finding, ranks, odd)


def _all_entered(scene: FinalState, chains: Chains, wait: Wait) -> Finding | None:
    ranks = [scene.ranks[waiter] for waiter in wait.waiters]
    # A first collective also connects the ranks, and a large one is rightly slow.
    if wait.reason == "any_source" or (not scene.has_steps and wait.waited_ns < 30 * SECOND):
        return None
    if all(benign_pauses.excuse_of(scene, rank, None) for rank in ranks):
        return None
    waiting, details = _waiting(scene, chains, [])
    summary = f"Every member entered {call_of(wait)} and none finished it. {waiting}"
    advice = (
        "No rank is behind, so look at the network and the backend (NCCL_DEBUG=INFO). "
        "On GPUs, 30 s into a hang the report also shows whose kernel never started."
    )
    details["reason"] = "all_entered"
    return portrayed(scene, Finding("hang", [], summary, advice, details=details), ranks, wait)
