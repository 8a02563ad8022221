"""The verdict on flight-recorder dumps. docs/hangs.md gives the rules."""

from collections.abc import Collection

from ranktape.analysis.failures.describe import at_line, call_of, stack_line, with_evidence
from ranktape.analysis.failures.dumped_state import Call, DumpedState
from ranktape.analysis.failures.dumped_waits import find_dumped_waits, oldest_waits
from ranktape.analysis.failures.hangs import (
    describe_links,
    describe_waiting,
    explain_all_entered,
    explain_deadlock,
    explain_missing,
)
from ranktape.analysis.failures.mismatches import find_mismatch
from ranktape.analysis.failures.thresholds import CALLS_OF_SETUP
from ranktape.analysis.failures.waits import Chains, Wait
from ranktape.analysis.findings import Finding
from ranktape.util.frames import user_frame
from ranktape.util.wording import agreeing, capitalised, counted, named_ranks

_MAX_DESCRIBED = 3
_GET_MORE = "For steps, stragglers and where each rank stands, record with `ranktape profile`."
_ASSUMPTION = (
    "Dumps do not say how long the ranks had waited. This holds if the job stood still when they "
    "were written, as after a timeout."
)


def explain_dumps(final: DumpedState) -> Finding:
    """A hang, or else a note on why none is seen."""
    waits = find_dumped_waits(final)
    silent_ns = [waiter.waited_ns for wait in waits for waiter in wait.waiters.values()]
    has_stalled = any(wait_ns > final.stall_ns for wait_ns in silent_ns)
    # gloo ends calls that do not match with an error, and its dumps show them as any other.
    finding = find_mismatch(final, waits) if waits or final.is_gloo else None
    if not finding and has_stalled and 2 * len(final.outdated) < len(final.ranks):
        finding = _explain_stall(final, waits)
    if not finding:
        return _no_hang(final, waits, has_stalled)
    finding.summary, finding.details["seconds"] = finding.summary.strip(), None
    _add_last_calls(final, finding)
    if finding.details["reason"] != "missing" and final.missing:
        finding.evidence.append(
            f"{_subject(final.missing)} left no dump that can be read, and may be at fault too."
        )
    if "versions" not in finding.details:
        finding.evidence.append(_ASSUMPTION)
    return finding


def _subject(ranks: Collection[int]) -> str:
    return capitalised(named_ranks(ranks))


def _named(final: DumpedState, call: Call) -> str:
    return call_of(final, Wait(call.name, call.group, call.seq, {}, [], "", call.is_pair))


def _explain_stall(final: DumpedState, waits: list[Wait]) -> Finding | None:
    """The rules come in the order of how sure they are."""
    oldest = oldest_waits(final, waits)
    chains = Chains(final, oldest, oldest)
    awaited = {rank for wait in waits if wait.reason != "missing" for rank in wait.awaited}
    idle = sorted(awaited - chains.waiting)
    if lone := _called_alone(final, waits, idle):
        return lone
    on_gpus = _stopped_on_gpus(final, awaited) or _never_started(final, oldest)
    if on_gpus:
        return _with_idle_ranks(on_gpus, idle)
    if idle:
        return _never_entered(final, chains, waits, idle)
    cycle = chains.cycle()
    if len({wait.is_pair for wait in cycle}) == 1:
        return explain_deadlock(final, chains, cycle)
    if any(wait.reason == "missing" for wait in oldest):
        return _left_no_dump(final, chains)
    ends = [wait for wait in oldest if wait.reason == "all_entered"]
    # A rank that stopped on its host may have calls under way, so that it looks like a waiter.
    loose = {rank for wait in ends + [w for w in cycle if w.is_pair] for rank in wait.waiters}
    collectives = [wait for wait in waits if wait.reason == "never_entered" and not wait.is_pair]
    behind = sorted(loose & {rank for wait in collectives for rank in wait.awaited})
    if behind and 2 * len(behind) <= len(final.ranks):
        return _never_entered(final, chains, collectives, behind)
    if cycle:
        return explain_deadlock(final, chains, cycle)
    return _all_entered(final, chains, ends[0]) if ends else None


def _never_entered(
    final: DumpedState, chains: Chains, waits: list[Wait], culprits: list[int]
) -> Finding:
    first, blamed = culprits[0], set(culprits)
    links = [wait for wait in waits if not blamed.isdisjoint(wait.awaited)]
    links.sort(key=lambda link: (link.is_pair, -len(blamed.intersection(link.awaited))))
    wait = links[0]
    absent = sorted(blamed.intersection(wait.awaited))
    waiting, details = describe_waiting(final, chains, culprits)
    deed = f"answered {named_ranks(wait.waiters)}'s" if wait.is_pair else "entered"
    who = agreeing(absent, "It", "They") if absent == culprits else _subject(absent)
    place = "" if first in final.unfinished else " outside any collective"
    summary = f"{_subject(culprits)} stopped{place}. {who} never {deed} {call_of(final, wait)}."
    advice = (
        f"Find what held {named_ranks(culprits)}: see the logs, or use `py-spy dump` on a process "
        "that still runs."
    )
    evidence = describe_links(final, links)
    if wait.reason == "any_source":
        summary = (
            f"{_subject(culprits)} {agreeing(culprits, 'was', 'were')} in no collective while "
            f"others were in {call_of(final, wait)}, whose members the dumps do not list."
        )
        evidence = []
    if final.is_gloo:
        others = final.ranks.keys() - chains.waiting - blamed
        more = f" {_subject(others)} {agreeing(others, 'is', 'are')} in no collective either."
        evidence.append(
            f"gloo's dumps show no send or receive, so rank {first} may itself wait in one."
            + (more if others else "")
        )
    details["reason"] = "never_entered"
    finding = Finding(
        "hang", culprits, f"{summary} {waiting}", advice, "other", None, evidence, details
    )
    return with_evidence(final, finding, [final.ranks[rank] for rank in culprits], wait)


def _called_alone(final: DumpedState, waits: list[Wait], idle: list[int]) -> Finding | None:
    """A few ranks make a call that the job never made before, as under `if rank == 0`."""
    wait = waits[0]
    if len(waits) > 1 or wait.is_pair or wait.reason != "never_entered":
        return None
    if len(wait.waiters) >= len(idle) or not final.groups[wait.group].has_history:
        return None
    first, waiter = next(iter(wait.waiters.items()))
    if (wait.seq or 0) < CALLS_OF_SETUP or final.query(
        "is_first_of_its_kind", rank=first, start_ns=waiter.start_ns
    ) != [(True,)]:
        return None
    frames = final.stack_in_call(final.ranks[first], waiter.start_ns)
    summary = (
        f"{_subject(wait.waiters)} called {call_of(final, wait)} alone"
        f"{f', {at_line(frames)}' if frames else ''}. {_subject(idle)} never entered it, and the "
        "dumps show no earlier call like it."
    )
    advice = "Every rank of the group must make this call. Look for a branch that tests the rank."
    details = {"reason": "called_alone", "absent_ranks": idle}
    finding = Finding("hang", sorted(wait.waiters), summary, advice, details=details)
    return with_evidence(final, finding, [final.ranks[rank] for rank in finding.ranks], wait)


def _stopped_on_gpus(final: DumpedState, awaited: set[int]) -> Finding | None:
    """A peer cannot complete a later call unless the rank got through the earlier ones.

    So a dump that still has them unfinished could no longer ask the GPU, as after a CUDA error.
    With one such call the rank's last data may be lost instead, so somebody must also wait for it.
    """
    stopped = sorted(
        rank for rank, (_, count) in final.overtaken.items() if count > 1 or rank in awaited
    )
    if not stopped or 2 * len(stopped) > len(final.ranks):
        return None

    def lag(rank: int) -> str:
        call, count = final.overtaken[rank]
        return (
            f"Rank {rank} has {counted(count, 'call')} unfinished that its peers completed, from "
            f"{_named(final, call)} on."
        )

    call = final.overtaken[stopped[0]][0]
    summary = (
        f"{_subject(stopped)} stopped on the GPU: {agreeing(stopped, 'it', 'they')} never "
        "finished collectives that the other members completed."
    )
    return _on_gpus(final, stopped, summary, "gpu_stopped", call, list(map(lag, stopped)))


def _never_started(final: DumpedState, oldest: list[Wait]) -> Finding | None:
    """Only with TORCH_NCCL_ENABLE_TIMING do dumps tell a running kernel from a queued one."""
    calls: dict[int, Call] = {}
    for wait in (wait for wait in oldest if wait.reason == "all_entered" and not wait.is_pair):
        own = {rank: final.unfinished[rank][0] for rank in wait.waiters}
        if any(call.state == "started" for call in own.values()):
            calls |= {rank: call for rank, call in own.items() if call.state == "scheduled"}
    if not calls:
        return None
    ranks = sorted(calls)
    summary = (
        f"{_subject(ranks)} stopped on the GPU: {agreeing(ranks, 'its', 'their')} kernel of "
        f"{_named(final, calls[ranks[0]])} never started, while the others' did."
    )
    return _on_gpus(final, ranks, summary, "kernel_not_started", calls[ranks[0]], [])


def _on_gpus(
    final: DumpedState, ranks: list[int], summary: str, reason: str, call: Call, lags: list[str]
) -> Finding:
    waiting = sorted(final.unfinished.keys() - set(ranks))
    if waiting:
        summary += f" {_subject(waiting)} waited."
    advice = f"Look for a CUDA error in rank {ranks[0]}'s log, and for Xid errors in its `dmesg`."
    details = {"reason": reason, "waiting_ranks": waiting}
    finding = Finding(
        "hang", ranks, summary, advice, "kernels", None, lags[:_MAX_DESCRIBED], details
    )
    wait = Wait(call.name, call.group, call.seq, {}, ranks, reason, call.is_pair)
    return with_evidence(final, finding, [final.ranks[rank] for rank in ranks], wait)


def _with_idle_ranks(finding: Finding, idle: list[int]) -> Finding:
    if idle:
        finding.summary += f" {_subject(idle)} stopped too, outside any collective."
        finding.ranks = sorted(finding.ranks + idle)
    return finding


def _left_no_dump(final: DumpedState, chains: Chains) -> Finding:
    waits = [wait for wait in chains.waits if wait.reason == "missing"]
    missing = sorted({rank for wait in waits for rank in wait.awaited})
    finding = explain_missing(final, chains, missing)
    waiting, _ = describe_waiting(final, chains, [])
    finding.evidence = describe_links(final, waits)
    if len(final.missing) > len(final.ranks):
        finding.ranks = []
        finding.summary = (
            f"The job hangs in {call_of(final, waits[0])}. Only {len(final.ranks):,} of "
            f"{len(final.ranks) + len(final.missing):,} ranks left a dump, which is too few to "
            "tell which is at fault."
        )
        finding.evidence, finding.advice = [], "Give the dumps of all hosts together."
    else:
        finding.summary = (
            f"{_subject(missing)} left no dump that can be read, and every other member entered "
            f"{call_of(final, waits[0])}. {waiting}"
        )
        finding.advice = (
            f"A rank that is dead or frozen writes no dump, so see rank {missing[0]}'s log and its "
            "host. If the dump was only not copied, give it too."
        )
    return finding


def _all_entered(final: DumpedState, chains: Chains, wait: Wait) -> Finding:
    finding = explain_all_entered(final, chains, wait)
    if not wait.is_pair:
        finding.evidence.append(f"It is the oldest unfinished call of {named_ranks(wait.waiters)}.")
    finding.advice = "No rank is behind, so look at the network."
    if not final.is_gloo:
        finding.advice += (
            " Set NCCL_DEBUG=INFO; with TORCH_NCCL_ENABLE_TIMING=1, dumps also show whose kernel "
            "never started."
        )
    if final.groups[wait.group].members is None or final.is_gloo:
        finding.evidence.append("The dumps do not list its members, so one may have left no dump.")
    return finding


def _add_last_calls(final: DumpedState, finding: Finding) -> None:
    """The call in which each culprit is stuck, or else the last that it made."""
    about = finding.details.get("about_ranks", [])
    for number in about[: _MAX_DESCRIBED if finding.ranks else 1]:
        stuck = final.unfinished.get(number)
        if not (call := stuck[0] if stuck else final.last_calls.get(number)):
            finding.evidence.append(f"Rank {number}'s dump lists no calls.")
            continue
        which = "oldest unfinished" if stuck else "last"
        subject = f"Rank {number}'s {which} call is {_named(final, call)}"
        frames = final.stack_in_call(final.ranks[number], call.start_ns)
        finding.evidence.append(
            stack_line(f"{subject}. Its stack", frames) if frames else f"{subject}."
        )
        if number == about[0]:
            finding.details["stack"] = frames
            finding.where = finding.where or user_frame(frames)


def _no_hang(final: DumpedState, waits: list[Wait], has_stalled: bool) -> Finding:
    dumps = "The dump shows" if len(final.ranks) == 1 else f"The {len(final.ranks):,} dumps show"
    advice = "If the job hangs, dump all ranks while it stands still."
    if final.outdated or (final.ahead and not waits):
        why = "they were written at different moments, while the job went on."
    elif waits and not has_stalled:
        why = "the ranks had only just made their last calls."
        if late := sorted(
            {rank for wait in waits for rank in wait.awaited} - final.unfinished.keys()
        ):
            why += f" If the job failed then, look first at {named_ranks(late)}."
    elif waits:
        why = f"{named_ranks(waits[0].waiters)} had not finished {call_of(final, waits[0])}, "
        why += "but no member is seen to hold it up."
    else:
        why = "no collective is unfinished."
        if final.is_gloo:
            why += " gloo does not record whether one failed."
        advice = f"A job may also stop outside its collectives. {_GET_MORE}"
    summary = f"{dumps} no hang: {why}"
    if final.missing:
        summary += f" {_subject(final.missing)} left no dump; if the job failed, look there first."
    return Finding("no_hang", [], summary, advice)
