"""Puts a rank's last moments into words."""

import signal
from collections.abc import Sequence
from typing import Any

from ranktape.analysis.failures.final_state import NO_RANK, FinalState, LoaderWorker, Rank
from ranktape.analysis.failures.waits import Wait
from ranktape.analysis.findings import Finding
from ranktape.util.frames import user_frame, without_folders
from ranktape.util.wording import capitalised, duration, named_places, named_ranks

_CAUSES = {
    "data": "data",
    "module": "forward",
    "backward": "backward",
    "optimizer": "optimizer",
    "gc": "gc",
}
_PLACES = {
    "data": "its data loader",
    "forward": "the forward pass",
    "backward": "the backward pass",
    "optimizer": "the optimizer's step",
    "gc": "garbage collection",
}
_MAX_DESCRIBED, _MAX_FRAMES, _MAX_RANGES = 3, 6, 6


def who(ranks: Sequence[Rank]) -> str:
    """ "rank 2 (node n1)"."""
    if ranks[0].rank == NO_RANK:
        return "the process"
    places = named_places([rank.node for rank in ranks], [rank.pod for rank in ranks])
    return named_ranks([rank.rank for rank in ranks]) + (places and f" ({places})")


def call_of(final: FinalState, wait: Wait) -> str:
    name = "a collective" if wait.name in ("other", None) else wait.name
    number = "" if wait.seq is None else f" #{wait.seq}"
    return (
        name + number + ("" if wait.group is None else f" of group {final.group_named(wait.group)}")
    )


def ending(rank: Rank | LoaderWorker) -> str:
    """ "killed by SIGKILL", or "exited with code 1"."""
    if rank.exit_code is not None:
        return f"exited with code {rank.exit_code}"
    return f"killed by {signal_name(rank.signal)}" if rank.signal else "killed"


def ending_with_verb(rank: Rank | LoaderWorker) -> str:
    return ending(rank) if rank.exit_code is not None else f"was {ending(rank)}"


def signal_name(number: int) -> str:
    try:
        return f"{signal.Signals(number).name} ({number})"
    except ValueError:
        return f"signal {number}"


def phase_of(final: FinalState, rank: Rank) -> str:
    """A loader's transforms and backward's recomputation are module calls too."""
    kinds = {open_range.kind for open_range in final.open_ranges(rank)}
    order = ("gc", "data", "backward", "module", "optimizer")
    return next((_CAUSES[kind] for kind in order if kind in kinds), "other")


def whereabouts(final: FinalState, rank: Rank, frames: list[str] | None = None) -> str:
    """ "in step 3, after the forward pass, at load (train.py:12)". `frames` default to its last."""
    words = []
    if rank.last_step is not None:
        is_inside = rank.batch_ns > rank.stepped_ns
        words.append(
            f"in step {rank.last_step + 1}" if is_inside else f"after step {rank.last_step}"
        )
    elif rank.has_run_forward:
        words.append("in its first step")
    if place := _PLACES.get(phase_of(final, rank)):
        words.append(f"in {place}")
    elif final.is_held_in_call(rank):
        words.append("in a Python callback")
    elif rank.last_phase and rank.batch_ns > rank.stepped_ns:
        words.append(f"after {_PLACES[_CAUSES[rank.last_phase]]}")
    elif not words and rank.last_range:
        words.append(f"after {rank.last_range}")
    if frames := frames or final.callback_stack(rank) or final.present_stack(rank):
        words.append(at_line(frames))
    if stuck := final.stuck_worker(rank):
        words.append(f"waiting for its worker (pid {stuck[0].pid}) {at_line(stuck[1].frames)}")
    return ", ".join(words) or "before any recorded work"


def at_line(frames: list[str]) -> str:
    return f"at {user_frame(frames) or without_folders(frames[-1])}"


def stack_line(subject: str, frames: list[str]) -> str:
    shown = [without_folders(frame) for frame in frames[::-1][:_MAX_FRAMES]]
    if len(frames) > _MAX_FRAMES:
        own = user_frame(frames)
        shown += ["…", own] if own and own not in shown else ["…"]
    return f"{subject}, innermost first: {' < '.join(shown)}."


def with_evidence(
    final: FinalState, finding: Finding, ranks: Sequence[Rank], wait: Wait | None = None
) -> Finding:
    """Adds the evidence and the details of the ranks that a finding is about."""
    details: dict[str, Any] = {}
    if wait:
        details["collective"] = {"name": wait.name, "group": wait.group, "seq": wait.seq}
        details["group"] = wait.group and final.group_named(wait.group)
        details["waiting_ranks"] = sorted(wait.waiters)
        details["seconds"] = round(wait.waited_ns / 1e9, 3)
    if ranks:
        first, outside = ranks[0], final.stack_outside(ranks[0])
        stack = final.last_stack(first) or outside
        frames = outside.frames if outside and not wait else final.present_stack(first)
        if raised := final.exception(first):
            details["exception"], frames = raised
        if stuck := final.stuck_worker(first):
            frames = stuck[1].frames
            details["worker"] = {"pid": stuck[0].pid, "stack": frames}
        finding.where = finding.where or user_frame(frames)
        details |= {
            "about_ranks": [rank.rank for rank in ranks if rank.rank != NO_RANK],
            "signal": first.signal,
            "exit_code": first.exit_code,
            "open_ranges": [
                {"kind": open_range.kind, "name": open_range.name}
                for open_range in final.open_ranges(first)
            ],
            "stack": stack.frames if stack else [],
        }
        if finding.cause == "other":
            finding.cause = phase_of(final, first)
    finding.details = details | finding.details
    for rank in ranks[: _MAX_DESCRIBED if finding.ranks else 1]:
        finding.evidence += _evidence(final, rank)
    return finding


def _evidence(final: FinalState, rank: Rank) -> list[str]:
    owner = "The process" if rank.rank == NO_RANK else capitalised(named_ranks([rank.rank]))
    lines = []
    if names := [open_range.name for open_range in final.open_ranges(rank)]:
        shown = (["…"] if len(names) > _MAX_RANGES else []) + names[-_MAX_RANGES:]
        lines.append(f"{owner}'s open ranges, outermost first: {' > '.join(shown)}.")
    elif rank.last_range:
        lines.append(f"{owner} has no open range. The last that it began was {rank.last_range}.")
    if raised := final.exception(rank):
        lines.append(stack_line(f"{owner}'s traceback", raised[1]))
    elif (stack := final.last_stack(rank)) and stack.frames:
        age_ns = rank.active_ns - stack.taken_ns
        if stack.taken_ns < rank.stepped_ns and any("importlib" in frame for frame in stack.frames):
            return lines  # it is from the start-up, and says nothing of what came after
        when = f", from {duration(age_ns)} before its last work" if age_ns > 0 else ""
        lines.append(stack_line(f"{owner}'s last Python stack{when}", stack.frames))
    if stuck := final.stuck_worker(rank):
        subject = f"Its loader's worker has been on one line for {duration(stuck[1].lasted_ns)}"
        lines.append(stack_line(subject, stuck[1].frames))
    return lines
