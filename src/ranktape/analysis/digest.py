"""Readings of a report that several outputs share, so that they cannot disagree."""

import signal
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from ranktape.analysis.report import (
    BadputPart,
    FindingRow,
    Goodput,
    GpuTimeRow,
    GpuTimes,
    RankRow,
    Report,
)
from ranktape.store.caveats import DAMAGE_CODES
from ranktape.util.wording import counted

MOST_IN_NO_PHASE = 0.25  # of a capture's step; with more, its phases are only partly marked
_MIN_LISTED = 0.01  # of the run


@dataclass(frozen=True)
class Fate:
    """Ranks that fared alike, so that the odd one stands out among a thousand."""

    is_culprit: bool
    ending: str  # such as `killed (SIGKILL)`
    steps: int
    collectives: int
    members: list[RankRow]

    @property
    def numbers(self) -> list[int]:
        """The members' ranks, or else their pids."""
        known = (row["pid"] if row["rank"] is None else row["rank"] for row in self.members)
        return [number for number in known if number is not None]


def conclusions(report: Report) -> list[FindingRow]:
    """The findings; or else the verdict, in their form."""
    verdict, bottleneck = report["verdict"], report["bottleneck"]
    told = [note for note in report["notes"] if _is_in_verdict(report, note)]
    return report["findings"] or [
        FindingRow(
            kind=verdict["state"],
            ranks=[],
            summary=verdict["summary"],
            advice=verdict["advice"],
            cause="other",
            cost_ms_per_step=None,
            evidence=[
                *(bottleneck["evidence"] if bottleneck else []),
                *(line for note in told for line in note["evidence"]),
            ],
            details={},
            where=None,
        )
    ]


def other_notes(report: Report) -> list[FindingRow]:
    """Those that the verdict does not already tell."""
    return [note for note in report["notes"] if not _is_in_verdict(report, note)]


def _is_in_verdict(report: Report, note: FindingRow) -> bool:
    return note["summary"] in report["verdict"]["summary"]


class LedgerLine(NamedTuple):
    kind: str  # `productive`, a kind of badput, or `rest`
    seconds: float
    share: float | None  # of the run, which leaves out `unknown`
    parts: list[BadputPart]


def ledger_lines(goodput: Goodput) -> list[LedgerLine]:
    """They add up to the wall time. Small entries are joined, and small parts left out."""
    known = [row for row in goodput["badput"] if row["kind"] != "unknown"]
    unknown_s = sum(row["seconds"] for row in goodput["badput"] if row["kind"] == "unknown")
    run_s = max(goodput["wall_s"] - unknown_s, 1e-9)
    lines = [LedgerLine("productive", goodput["productive_s"], goodput["productive_s"] / run_s, [])]
    small = [row for row in known if row["seconds"] < _MIN_LISTED * run_s]
    for row in known:
        if row not in small:
            parts = [part for part in row["parts"] if part["seconds"] >= _MIN_LISTED * run_s]
            lines.append(LedgerLine(row["kind"], row["seconds"], row["seconds"] / run_s, parts))
    if (rest_s := sum(row["seconds"] for row in small)) >= _MIN_LISTED / 2 * run_s:
        lines.append(LedgerLine("rest", rest_s, rest_s / run_s, []))
    if unknown_s >= _MIN_LISTED / 2 * run_s:
        lines.append(LedgerLine("unknown", unknown_s, None, []))
    return lines


def culprits_of(report: Report) -> set[int]:
    return {rank for finding in report["findings"] for rank in finding["ranks"]}


def is_episode(details: Mapping[str, object]) -> bool:
    """Whether the finding with these details comes from a monitored job's history."""
    return details.get("pattern") == "episode"


def is_damaged(report: Report) -> bool:
    return any(diagnostic["code"] in DAMAGE_CODES for diagnostic in report["diagnostics"])


def has_events(report: Report) -> bool:
    job = report["job"]
    has_calls = any(rank["collectives"] for rank in report["ranks"])
    return bool((job and job["ranges"]) or has_calls or report["gpus"] or report["gpu_metrics"])


def count_events(report: Report) -> str:
    """Its ranges; or its collectives, if it has only those, as flight-recorder dumps do."""
    ranges = report["job"]["ranges"] if report["job"] else 0
    calls = sum(rank["collectives"] for rank in report["ranks"])
    return counted(calls, "collective") if calls and not ranges else counted(ranges, "range")


def was_watched(rank: RankRow) -> bool:
    """Whether its fate is known, so that a count of no steps is news. A capture only `finished`."""
    return rank["exit_code"] is not None or rank["state"] not in ("finished", "missing")


def recorded_ranks(report: Report) -> tuple[int, int]:
    """How many ranks left a trace, and on how many known hosts."""
    found = [row for row in report["ranks"] if row["rank"] is not None and row["pid"] is not None]
    return len(found), len({row["host"] for row in found} - {None})


def group_by_fate(ranks: list[RankRow], culprits: Collection[int] = ()) -> list[Fate]:
    """The culprits' fates come first."""
    alike: dict[tuple[bool, str, int, int], list[RankRow]] = {}
    for row in sorted(ranks, key=lambda row: row["rank"] not in culprits):
        fate = row["rank"] in culprits, _ending(row), row["steps"], row["collectives"]
        alike.setdefault(fate, []).append(row)
    return [Fate(*fate, members) for fate, members in alike.items()]


def _ending(rank: RankRow) -> str:
    if rank["signal"] is not None:
        names = {int(member): member.name for member in signal.Signals}
        return f"killed ({names.get(rank['signal'], rank['signal'])})"
    return f"failed (exit {rank['exit_code']})" if rank["state"] == "failed" else rank["state"]


def own_time_ms(rank: RankRow) -> float:
    """A rank's mean time from step to step, less what it spends in collectives."""
    return (
        (rank["step_ms"] or 0) + (rank["between_ms"] or 0) - (rank["phases_ms"]["collective"] or 0)
    )


def waiting_share(report: Report) -> float | None:
    """The share of a step for which the mean rank waits for the last; None if no wait is seen."""
    waits = [rank["wait_ms"] for rank in report["ranks"] if rank["wait_ms"] is not None]
    return fmean(waits) / report["steps"]["mean_ms"] if report["steps"] and any(waits) else None


def unmatched_calls(report: Report) -> int:
    return sum(row["unmatched"] for row in report["collectives"])


def gpu_periods(gpus: list[GpuTimeRow]) -> tuple[str, list[tuple[GpuTimeRow, GpuTimes]]]:
    """`step` and the mean steps of the GPUs that have any; or else `whole`, and all their times."""
    stepping = [(gpu, gpu["step"]) for gpu in gpus if gpu["step"]]
    return ("step", stepping) if stepping else ("whole", [(gpu, gpu["whole"]) for gpu in gpus])


def gpu_idle_share(report: Report) -> float | None:
    times = [gpu["step"] or gpu["whole"] for gpu in report["gpu_time"]]
    span_ms = sum(own["span_ms"] for own in times)
    return sum(own["idle_ms"] for own in times) / span_ms if span_ms else None
