"""Jobs that stand still outside any collective: while the ranks meet, or all in their own code."""

from ranktape.analysis.failures.benign_pauses import STARTING, benign_pause_of
from ranktape.analysis.failures.describe import phase_of, whereabouts, who, with_evidence
from ranktape.analysis.failures.final_state import NO_RANK, FinalState, Rank
from ranktape.analysis.failures.thresholds import (
    ENDED_RENDEZVOUS_NS,
    GIL_HELD_NS,
    LIVE_RENDEZVOUS_NS,
    SLOW_START_NS,
    STEP_SILENCE_NS,
    WORKING_NS,
)
from ranktape.analysis.failures.waits import is_communicating
from ranktape.analysis.findings import Finding
from ranktape.util.wording import agreeing, capitalised, duration, named_ranks


def find_failed_rendezvous(final: FinalState) -> Finding | None:
    if final.has_steps:
        return None
    waited = {
        number: ns
        for number, ns in final.query("rendezvous")
        if (rank := final.ranks.get(number))
        and (stack := final.last_stack(rank))
        and any(frame.startswith("init_process_group (") for frame in stack.frames)
    }
    waited_ns = max(waited.values(), default=0)
    if waited_ns < (LIVE_RENDEZVOUS_NS if final.is_live else ENDED_RENDEZVOUS_NS):
        return None
    waiters = [final.ranks[number] for number in sorted(waited)]
    late = [rank for rank in final.ranks.values() if rank.rank not in waited]
    waiting = f"{named_ranks(waited)} waited {duration(waited_ns)} in init_process_group"
    details = {"waiting_ranks": sorted(waited), "seconds": round(waited_ns / 1e9, 3)}
    if final.missing:
        details["reason"] = "missing"
        world_size = len(final.ranks) + len(final.missing)
        summary = (
            f"{capitalised(named_ranks(final.missing))} of {world_size} never came: {waiting}."
        )
        advice = "See that they were launched, with the same address, port and world size."
        finding = Finding("hang", sorted(final.missing), summary, advice, details=details)
        return with_evidence(final, finding, waiters)
    if waited_ns < SLOW_START_NS:
        return None
    details["reason"] = "rendezvous"
    if not late:
        summary = f"The ranks cannot reach each other: {waiting}."
        advice = "Check MASTER_ADDR, MASTER_PORT, the firewall and GLOO_ or NCCL_SOCKET_IFNAME."
        return with_evidence(final, Finding("hang", [], summary, advice, details=details), waiters)
    if final.is_live and waited_ns < STARTING.max_silence_ns:
        summary = f"{capitalised(who(late))} {agreeing(late, 'is', 'are')} {STARTING.doing}"
        finding = Finding(STARTING.kind, [], f"{summary}, and {waiting}.", details=details)
    else:
        summary = f"{capitalised(who(late))} never joined, and {waiting}."
        advice = f"Find what blocks rank {late[0].rank} before init_process_group."
        finding = Finding("hang", [rank.rank for rank in late], summary, advice, details=details)
    return with_evidence(final, finding, late)


def find_stuck_kernel(final: FinalState) -> Finding | None:
    """While the job lives the kernel may yet end, so only then is it no more than a note."""
    kernels = {process_id: rest for process_id, *rest in final.query("stuck_kernels")}
    ranks = [
        rank
        for rank in final.ranks.values()
        if rank.process_id in kernels
        and rank.state != "finished"
        and rank.silent_ns > final.stall_ns
    ]
    if not ranks:
        return None
    first = ranks[0]
    name, start_ns = kernels[first.process_id]
    ran_ns = first.seen_ns - start_ns
    details = {"reason": "kernel_never_ended", "seconds": round(ran_ns / 1e9, 3)}
    if first.has_ended:
        summary = f"{capitalised(who(ranks))} hung on the GPU: the kernel `{name}` ran for "
        summary += f"{duration(ran_ns)}, and never ended."
    else:
        summary = (
            f"The kernel `{name}` of {who([first])} has run for {duration(ran_ns)} with no end."
        )
    culprits = [rank.rank for rank in ranks if rank.rank != NO_RANK and first.has_ended]
    advice = "Look at that kernel, and for Xid errors in `dmesg`."
    kind = "hang" if first.has_ended else "idle"
    finding = Finding(kind, culprits, summary, advice, "kernels", details=details)
    return with_evidence(final, finding, ranks)


def find_standstill(final: FinalState) -> Finding | None:
    """With nobody waiting, only a long silence within a step is a hang."""
    ranks = [rank for rank in final.ranks.values() if rank.state != "finished"]
    silent_ns = min((rank.silent_ns for rank in ranks), default=0)
    if silent_ns <= max(final.stall_ns, STEP_SILENCE_NS):
        return None
    first, verb = ranks[0], agreeing(ranks, "is", "are")
    if not final.is_live:
        verb = agreeing(ranks, "was", "were")
    details: dict[str, object] = {"reason": "standstill", "seconds": round(silent_ns / 1e9, 3)}
    if pause := next(filter(None, (benign_pause_of(final, rank, None) for rank in ranks)), None):
        summary = f"The job {'is' if final.is_live else 'was'} {pause.doing}."
        return with_evidence(final, Finding(pause.kind, [], summary, details=details), ranks)
    if silent_ns > SLOW_START_NS and (odd := _odd_stacks(final, ranks)):
        summary = (
            f"{capitalised(who(odd))} {agreeing(odd, 'has', 'have')} been silent for "
            f"{duration(silent_ns)}, {whereabouts(final, odd[0])}. The others' stacks show them "
            "waiting, though the call itself was not recorded."
        )
        advice = f"Find what blocks rank {odd[0].rank} there."
        finding = Finding("hang", [rank.rank for rank in odd], summary, advice, details=details)
        return with_evidence(final, finding, odd)
    if not final.has_steps:
        return None
    summary = f"{capitalised(who(ranks))} {verb} silent for {duration(silent_ns)}"
    subject = f", rank {first.rank}" if len(ranks) > 1 else ","
    summary += f"{subject} {whereabouts(final, first)}."
    phase = phase_of(final, first)
    has_begun_step = final.is_in_step_call(first) or (
        first.last_phase in ("module", "backward")
        and first.evaluated_ns < first.stepped_ns < first.batch_ns
    )
    if silent_ns < WORKING_NS if phase == "data" else phase == "other" and not has_begun_step:
        stack = final.last_stack(first)
        details["is_blocked"] = is_blocked = bool(stack and stack.lasted_ns > STEP_SILENCE_NS)
        # A job that somebody ended after so long on one line was likely stuck.
        was_stuck = is_blocked and first.state == "killed" and silent_ns > SLOW_START_NS
        if not was_stuck:
            return with_evidence(final, Finding("idle", [], summary, details=details), ranks)
    culprits = [first.rank] if len(ranks) == 1 and first.rank != NO_RANK else []
    advice = "No rank is seen to wait for another. Find what blocks there."
    finding = Finding("hang", culprits, f"The job has stalled. {summary}", advice, details=details)
    return with_evidence(final, finding, ranks)


def find_held_gil(final: FinalState) -> Finding | None:
    """Running ranks that nobody waits for, whose host metrics go on while their stacks do not."""

    def held_ns(rank: Rank) -> int:
        outside = final.stack_outside(rank)
        return rank.measured_ns - max(rank.seen_ns, outside.taken_ns if outside else 0)

    ranks = [
        rank
        for rank in final.ranks.values()
        if rank.state == "running" and rank.sampled_ns and not rank.is_truncated
        if held_ns(rank) > GIL_HELD_NS
    ]
    if not ranks:
        return None
    least_ns = min(map(held_ns, ranks))
    summary = (
        f"{capitalised(who(ranks))} {agreeing(ranks, 'has', 'have')} run no Python for "
        f"{duration(least_ns)}. A native call holds the GIL, or the process is stopped or exiting."
    )
    details = {"reason": "frozen", "seconds": round(least_ns / 1e9, 3)}
    return Finding("idle", [], summary, "`ranktape inspect` shows where.", details=details)


def _odd_stacks(final: FinalState, ranks: list[Rank]) -> list[Rank]:
    """The few that are not waiting, as when the recording began after the hang."""
    stacks = [final.present_stack(rank) for rank in ranks]
    odd = [rank for rank, frames in zip(ranks, stacks, strict=True) if not is_communicating(frames)]
    return odd if all(stacks) and 2 * len(odd) <= len(ranks) else []
