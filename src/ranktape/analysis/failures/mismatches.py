"""Ranks that entered different calls under one number."""

from ranktape.analysis.failures.describe import whereabouts, who, with_evidence
from ranktape.analysis.failures.final_state import FinalState
from ranktape.analysis.failures.waits import Wait
from ranktape.analysis.findings import Finding
from ranktape.util.frames import user_frame
from ranktape.util.wording import capitalised, named_ranks


def find_mismatch(final: FinalState, waits: list[Wait]) -> Finding | None:
    """Ask only about a job that has stalled or died."""
    versions = final.query("mismatch")
    if len(versions) < 2:
        return None
    (group, seq, name, size, usual, habit), *others = versions
    is_tie = (len(others[0][4]), others[0][5]) == (len(usual), habit)
    odd = sorted(rank for version in (versions if is_tie else others) for rank in version[4])
    ranks = [final.ranks[number] for number in odd if number in final.ranks]
    if not ranks:
        return None
    sizes_only = all(other[2] == name for other in others)

    def call(name: str, size: int | None) -> str:
        return f"{name} of {size:,} bytes" if sizes_only and size is not None else name

    first = [final.ranks[number] for number in others[0][4] if number in final.ranks] or ranks
    entries = [wait.waiters.get(first[0].rank) for wait in waits if wait.group == group]
    entry = next(filter(None, entries), None)
    frames = final.stack_in_call(first[0], entry.start_ns) if entry else []
    summary = (
        f"{capitalised(who(first))} entered {call(*others[0][2:4])} as call #{seq} of group "
        f"{final.group_named(group)}, where {named_ranks(usual)} entered {call(name, size)}."
    )
    if frames or not final.is_dumped:
        summary += f" Rank {first[0].rank} got there {whereabouts(final, first[0], frames)}."
    advice = (
        "Every rank must give this call the same shape and type."
        if sizes_only
        else "Look for a branch or a loop count that differs by rank, as with uneven data."
    )
    waited_ns = max((wait.waited_ns for wait in waits if wait.group == group), default=0)
    details = {
        "reason": "different_size" if sizes_only else "different_collective",
        "collective": {"name": name, "group": group, "seq": seq},
        "group": final.group_named(group),
        "waiting_ranks": [] if is_tie else usual,
        "seconds": round(waited_ns / 1e9, 3),
        "versions": [
            {"name": version[2], "bytes": version[3], "ranks": version[4]} for version in versions
        ],
    }
    evidence = [
        f"{capitalised(named_ranks(version[4]))}: {call(*version[2:4])}."
        for version in versions[:4]
    ]
    finding = Finding("hang", odd, summary, advice, evidence=evidence, details=details)
    finding.where = user_frame(frames)
    return with_evidence(final, finding, ranks)
