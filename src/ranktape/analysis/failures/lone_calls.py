"""A collective that a few ranks call alone, as under `if rank == 0`. The callers are at fault."""

from ranktape.analysis.failures.benign_pauses import benign_pause_of, is_saving
from ranktape.analysis.failures.describe import (
    at_line,
    call_of,
    phase_of,
    stack_line,
    whereabouts,
    who,
    with_evidence,
)
from ranktape.analysis.failures.final_state import FinalState, Rank
from ranktape.analysis.failures.waits import Wait
from ranktape.analysis.findings import Finding
from ranktape.util.frames import user_frame
from ranktape.util.wording import agreeing, capitalised, duration, named_ranks


def find_lone_call(final: FinalState, waits: list[Wait], stalled: list[Wait]) -> Finding | None:
    waiting = {rank for wait in waits for rank in wait.waiters}
    for wait in waits:
        is_stopped = wait.timed_out or any(wait is other for other in stalled)
        if is_stopped and waiting.isdisjoint(wait.awaited) and _is_lone(final, wait):
            return _finding(final, wait)
    return None


def _is_lone(final: FinalState, wait: Wait) -> bool:
    """Whether the absent have simply gone on, and the call is none of the job's usual ones."""
    if wait.is_pair or wait.reason != "never_entered" or not final.has_steps:
        return False
    absent = [final.ranks[number] for number in wait.awaited]
    if len(wait.waiters) > len(absent) or any(
        rank.is_truncated
        or phase_of(final, rank) != "other"
        or _is_rightly_late(final, rank, wait)
        or (rank.has_ended and rank.state != "finished" and rank.silent_ns <= final.min_stall_ns)
        or (not rank.has_ended and rank.silent_ns <= final.min_stall_ns)
        for rank in absent
    ):
        return False
    number, waiter = next(iter(wait.waiters.items()))
    caller = final.ranks[number]
    if any(rank.last_step != caller.last_step for rank in absent):
        return False
    # Of two halves, either may be the odd one. Only the callers' stack can tell.
    if len(wait.waiters) == len(absent):
        has_finished = all(rank.state == "finished" for rank in absent)
        is_gathering = wait.name != "barrier" and is_saving(
            final.stack_in_call(caller, waiter.start_ns)
        )
        if not (has_finished or is_gathering):
            return False
    [(is_new,)] = final.query("is_first_of_its_kind", rank=number, start_ns=waiter.start_ns)
    return bool(is_new)


def _is_rightly_late(final: FinalState, rank: Rank, wait: Wait) -> bool:
    """Once the call has timed out, a mere name such as `save` on a stack is no excuse."""
    has_timed_out = wait.timed_out and wait.name != "barrier" and not final.open_ranges(rank)
    return not has_timed_out and benign_pause_of(final, rank, wait) is not None


def _finding(final: FinalState, wait: Wait) -> Finding:
    callers = [final.ranks[number] for number in sorted(wait.waiters)]
    first, absent = callers[0], [final.ranks[number] for number in wait.awaited]
    frames = final.stack_in_call(first, wait.waiters[first.rank].start_ns)
    waits = "waited" if first.has_ended else agreeing(callers, "has waited", "have waited")
    place = f", {at_line(frames)}" if frames else ""
    summary = (
        f"{capitalised(who(callers))} called {call_of(final, wait)} alone{place}, and {waits} "
        f"there for {duration(wait.waited_ns)}. {capitalised(named_ranks(wait.awaited))} never "
        "entered it."
    )
    advice = (
        "Every rank of the group must make this call. Move it out of the branch that tests the "
        "rank; gathering a sharded model's weights is a collective too."
    )
    other = absent[0]
    doing = "had finished" if other.state == "finished" else f"was {whereabouts(final, other)}"
    evidence = [f"Rank {other.rank} {doing}."]
    details = {"reason": "called_alone", "absent_ranks": wait.awaited}
    finding = Finding("hang", sorted(wait.waiters), summary, advice, details=details)
    with_evidence(final, finding, callers, wait)
    if frames:
        finding.evidence = [stack_line(f"Rank {first.rank}'s Python stack in the call", frames)]
        finding.where, finding.details["stack"] = user_frame(frames), frames
    finding.evidence += evidence
    return finding
