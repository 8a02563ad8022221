"""TensorFlow's workers that stand still. Their waits are unseen, but not who is inside a step."""

from ranktape.analysis.failures.benign_pauses import excuse_of
from ranktape.analysis.failures.describe import portrayed, whereabouts, who
from ranktape.analysis.failures.final_state import SECOND, SHUTDOWN_NS, FinalState, Rank
from ranktape.analysis.findings import Finding
from ranktape.util.wording import agreeing, capitalised, duration, named_ranks

_MIN_SILENCE_NS = 5 * SECOND


def find_stuck_workers(scene: FinalState) -> Finding | None:
    ranks = [rank for rank in scene.ranks.values() if rank.stepped_ns and rank.state != "finished"]
    silent = [rank for rank in ranks if rank.silent_ns > max(scene.stall_ns, _MIN_SILENCE_NS)]
    if not (inside := [rank for rank in silent if scene.is_in_step_call(rank)]):
        return None
    since_ns = max(rank.active_ns for rank in inside)
    if any(rank.stepped_ns > since_ns + SHUTDOWN_NS for rank in scene.ranks.values()):
        return _hang(scene, inside, "Other workers went on making steps.")
    if outside := [rank for rank in silent if not scene.is_in_step_call(rank)]:
        others = capitalised(named_ranks([rank.rank for rank in inside]))
        return _hang(scene, outside, f"{others} began a step and did not finish it.")
    return None


def _hang(scene: FinalState, stuck: list[Rank], meanwhile: str) -> Finding:
    first = stuck[0]
    details = {"reason": "standstill", "seconds": round(first.silent_ns / 1e9, 3)}
    verb = agreeing(stuck, "was", "were") if first.has_ended else agreeing(stuck, "is", "are")
    subject = f"{capitalised(who(stuck))} {verb}"
    if excuse := excuse_of(scene, first, None):
        summary = f"{subject} {excuse.doing}. {meanwhile}"
        return portrayed(scene, Finding(excuse.kind, [], summary, details=details), stuck)
    summary = (
        f"{subject} silent for {duration(first.silent_ns)}, {whereabouts(scene, first)}. "
        f"{meanwhile}"
    )
    advice = f"Find what blocks rank {first.rank} there."
    finding = Finding("hang", [rank.rank for rank in stuck], summary, advice, details=details)
    return portrayed(scene, finding, stuck)
