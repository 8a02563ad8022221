"""TensorFlow's and JAX's ranks that stand still. One that is inside a step waits for the rest."""

from ranktape.analysis.failures.benign_pauses import benign_pause_of
from ranktape.analysis.failures.describe import whereabouts, who, with_evidence
from ranktape.analysis.failures.final_state import FinalState, Rank
from ranktape.analysis.failures.thresholds import SHUTDOWN_NS, STEP_SILENCE_NS
from ranktape.analysis.findings import Finding
from ranktape.util.wording import agreeing, capitalised, duration, named_ranks


def find_stuck_workers(final: FinalState) -> Finding | None:
    ranks = [rank for rank in final.ranks.values() if rank.stepped_ns and rank.state != "finished"]
    silent = [rank for rank in ranks if rank.silent_ns > max(final.stall_ns, STEP_SILENCE_NS)]
    if not (inside := [rank for rank in silent if final.is_in_step_call(rank)]):
        return None
    since_ns = max(rank.active_ns for rank in inside)
    if any(rank.stepped_ns > since_ns + SHUTDOWN_NS for rank in final.ranks.values()):
        return _hang(final, inside, "Other workers went on making steps.")
    waiting = [rank for rank in inside if not final.is_held_in_call(rank)]
    if waiting and (outside := [rank for rank in silent if rank not in waiting]):
        others = capitalised(named_ranks([rank.rank for rank in waiting]))
        return _hang(final, outside, f"{others} began a step and did not finish it.")
    return None


def _hang(final: FinalState, stuck: list[Rank], meanwhile: str) -> Finding:
    first = stuck[0]
    details = {"reason": "standstill", "seconds": round(first.silent_ns / 1e9, 3)}
    verb = agreeing(stuck, "was", "were") if first.has_ended else agreeing(stuck, "is", "are")
    subject = f"{capitalised(who(stuck))} {verb}"
    if pause := benign_pause_of(final, first, None):
        summary = f"{subject} {pause.doing}. {meanwhile}"
        return with_evidence(final, Finding(pause.kind, [], summary, details=details), stuck)
    summary = (
        f"{subject} silent for {duration(first.silent_ns)}, {whereabouts(final, first)}. "
        f"{meanwhile}"
    )
    advice = f"Find what blocks rank {first.rank} there."
    finding = Finding("hang", [rank.rank for rank in stuck], summary, advice, details=details)
    return with_evidence(final, finding, stuck)
