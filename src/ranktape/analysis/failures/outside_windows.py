"""A job that stands still outside a window, where only its stacks are recorded."""

from ranktape.analysis.failures.describe import at_line, ending_with_verb, stack_line, who
from ranktape.analysis.failures.final_state import NO_RANK, FinalState
from ranktape.analysis.failures.thresholds import STEP_SILENCE_NS
from ranktape.analysis.failures.waits import is_communicating
from ranktape.analysis.findings import Finding
from ranktape.util.frames import user_frame
from ranktape.util.wording import capitalised, duration


def find_standstill_outside(final: FinalState, end: Finding | None) -> Finding | None:
    """Only a note: a stack that stays the same may be that of one long call that is at work.

    It takes in the note on the job's `end`, if there is one.
    """
    ranks = [rank for rank in final.ranks.values() if rank.state not in ("finished", "detached")]
    still = [
        (rank, stack)
        for rank in ranks
        if (stack := final.stack_outside(rank)) and stack.lasted_ns > STEP_SILENCE_NS
    ]
    if not still or len(still) < len(ranks):
        return None
    rank, stack = min(still, key=lambda pair: is_communicating(pair[1].frames))
    summary = (
        f"{capitalised(who([rank]))} {'stood' if rank.has_ended else 'has stood'} for "
        f"{duration(stack.lasted_ns)} {at_line(stack.frames)}, outside the window."
    )
    if len(still) > 1:
        summary += " The other ranks' stacks do not change either."
    if rank.has_ended:
        summary += f" Then it {ending_with_verb(rank)}."
    details = {
        "reason": "standstill",
        "seconds": round(stack.lasted_ns / 1e9, 3),
        "about_ranks": [] if rank.rank == NO_RANK else [rank.rank],
        "stack": stack.frames,
    }
    return Finding(
        end.kind if end else "idle",
        [],
        summary,
        "Find what blocks there.",
        evidence=[stack_line("Its last Python stack", stack.frames)],
        details=details | (end.details if end else {}),
        where=user_frame(stack.frames),
    )
