"""Compares a JSON report with the truth.

The report's answer is one item, chosen without a look at the truth's ranks, function or cost:

- its first finding, which costs `details.seconds`, or else `cost_ms_per_step` in each step;
- if it has no finding, its first piece of advice, which costs `saving_ms`;
- for a job that was killed, the ledger. The cost is `restart` and `lost_work` together. The ranks
  are those of `restart`, or those of the first finding if that entry names none.

An item with no ranks means all ranks. The right function is the one in which the time was spent,
also if it ran in a thread or a worker: not its caller, and not one that waited for it. Each of a
killed job's productive, `lost_work`, `restart` and `startup` seconds is compared with its own true
value. Whatever the report lacks is a miss.
"""

import re
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from scoring import COST_TOLERANCE

from .case import Case
from .truth import Truth

LEDGER_TOLERANCE = 0.05

RANKS = "right ranks"
FUNCTION = "right function"
COST = f"cost within {COST_TOLERANCE:.0%}"
NOT_BALANCED = 'faulty, and not "balanced"'
NO_FINDING = "healthy, with no finding"
LEDGER = f"restarted, ledger within {LEDGER_TOLERANCE:.0%}"
TARGETS = {RANKS: 0.98, FUNCTION: 0.9, COST: 0.9, NOT_BALANCED: 1, NO_FINDING: 1, LEDGER: 1}

Report = dict[str, Any]


@dataclass(frozen=True)
class Answer:
    source: str
    ranks: list[int] | None = None
    where: str | None = None
    seconds: float | None = None


def _badput(report: Report) -> dict[str, dict[str, Any]]:
    return {entry["kind"]: entry for entry in (report.get("goodput") or {}).get("badput", [])}


def _answer(case: Case, report: Report) -> Answer:
    findings, advice = report.get("findings") or [], report.get("advice") or []
    if case.fault.kills:
        badput = _badput(report)
        if "restart" not in badput:
            return Answer("no restart in the ledger")
        ranks = badput["restart"].get("ranks") or (findings[0]["ranks"] if findings else [])
        seconds = badput["restart"]["seconds"] + badput.get("lost_work", {}).get("seconds", 0)
        return Answer("the ledger", ranks, None, seconds)
    if findings:
        first = findings[0]
        seconds = (first.get("details") or {}).get("seconds")
        if seconds is None and first.get("cost_ms_per_step") is not None:
            seconds = first["cost_ms_per_step"] * case.settings.steps / 1000
        return Answer(f"finding {first['kind']}", first["ranks"], first.get("where"), seconds)
    if advice:
        first = advice[0]
        seconds = first.get("saving_ms") and first["saving_ms"] / 1000
        return Answer("advice", first.get("ranks"), first.get("where"), seconds)
    return Answer("no finding or advice")


def _names(where: str | None, function: str, script: str) -> bool:
    """A method may be named without its class."""
    match = re.fullmatch(r"(\S+) \((.+):\d+\)", where or "")
    if not match:
        return False
    return match[1] in (function, function.rpartition(".")[2]) and PurePath(match[2]).name == script


def _seconds_miss(name: str, found: float | None, true: float, tolerance: float) -> str | None:
    if found is None:
        return f"no {name}, not {true:.2f} s"
    if abs(found - true) > tolerance * true:
        return f"{name} {found:.2f} s, not {true:.2f}"
    return None


def _ledger_miss(report: Report, true: dict[str, float]) -> str | None:
    found = {kind: entry["seconds"] for kind, entry in _badput(report).items()}
    found["productive"] = (report.get("goodput") or {}).get("productive_s")
    misses = (_seconds_miss(kind, found.get(kind), true[kind], LEDGER_TOLERANCE) for kind in true)
    return ", ".join(filter(None, misses)) or None


def check(case: Case, truth: Truth, report: Report) -> dict[str, str | None]:
    """For each of `TARGETS` that applies to the case, what is wrong, or None."""
    # A job with more ranks than cores truly lacks cores, whatever else was done to it.
    planted = [own for own in report["findings"] if own["details"].get("pattern") != "shared"]
    report = {**report, "findings": planted}
    if case.fault is None:
        alarms = [f"{found['kind']} on {found['ranks']}" for found in report["findings"]]
        return {NO_FINDING: f"false alarm: {', '.join(alarms)}" if alarms else None}

    answer = _answer(case, report)
    misses: dict[str, str | None] = {RANKS: None, NOT_BALANCED: None}
    blamed = range(case.settings.ranks) if answer.ranks == [] else answer.ranks or []
    if sorted(blamed) != truth.ranks:
        misses[RANKS] = f"ranks {answer.ranks} ({answer.source}), not {truth.ranks}"
    state = (report.get("verdict") or {}).get("state")
    if state in ("balanced", None):
        misses[NOT_BALANCED] = f"the verdict is {state}"
    misses[COST] = _seconds_miss("cost", answer.seconds, truth.seconds, COST_TOLERANCE)
    if truth.ledger:
        misses[LEDGER] = _ledger_miss(report, truth.ledger)
    elif _names(answer.where, truth.function, case.script):
        misses[FUNCTION] = None
    else:
        misses[FUNCTION] = f"function {answer.where}, not {truth.function}"
    return misses
