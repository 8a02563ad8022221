"""What a job's fault really cost, from the entries of the job's own clock."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from .case import Case

Entry = dict[str, Any]


@dataclass(frozen=True)
class Truth:
    wall_s: float  # from the launcher's start to the clock's last entry
    ranks: list[int]  # on which the fault struck
    function: str | None  # none for a kill
    seconds: float  # added to the wall time; for a kill, `lost_work` and `restart`
    ledger: dict[str, float] | None  # only for a kill


def find_truth(case: Case, entries: list[Entry]) -> Truth:
    began = min(entry["launcher_at"] for entry in _of(entries, "start"))
    wall_s = max(entry["at"] for entry in entries) - began
    if case.fault is None:
        return Truth(wall_s, [], None, 0, None)
    if case.fault.kills:
        ledger = _ledger(entries, began)
        killed = sorted({entry["rank"] for entry in _of(entries, "kill")})
        return Truth(wall_s, killed, None, ledger["lost_work"] + ledger["restart"], ledger)

    added: Counter[int] = Counter()
    for entry in _of(entries, "work"):
        if entry["is_planted"]:
            added[entry["rank"]] += entry["spent_s"] - entry["usual_s"]
    ranks = sorted(added)
    if case.fault.in_background:
        added.clear()
        for entry in _of(entries, "wait"):
            added[entry["rank"]] += entry["spent_s"]
    # Ranks keep in step and are struck together, so the job loses what the worst one does.
    return Truth(wall_s, ranks, case.fault.function, max(added.values(), default=0), None)


def _of(entries: list[Entry], event: str) -> list[Entry]:
    return [entry for entry in entries if entry["event"] == event]


def _ledger(entries: list[Entry], began: float) -> dict[str, float]:
    """A finished step is lost if a later attempt repeats it. An interrupted one is `restart`."""
    ledger = dict.fromkeys(("productive", "lost_work", "restart", "startup"), 0.0)
    latest_s: dict[int, float] = {}  # by step number
    last_end = None
    for attempt in sorted({entry["attempt"] for entry in entries}):
        own = [entry for entry in entries if entry["attempt"] == attempt]
        if last_end is not None:
            began = min(entry["process_at"] for entry in _of(own, "start"))
            ledger["restart"] += began - last_end
        marks = [e for e in own if e["rank"] == 0 and e["event"] in ("step_begin", "step_end")]
        ledger["startup"] += marks[0]["at"] - began
        for begin, end in pairwise(marks):
            if end["event"] == "step_end":
                ledger["lost_work"] += latest_s.get(end["step"], 0)
                latest_s[end["step"]] = end["at"] - begin["at"]
                last_end = end["at"]
    ledger["productive"] = sum(latest_s.values())
    return ledger
