"""What a memory snapshot shows, since it has no steps, counters or deaths to judge."""

from collections.abc import Iterator

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.findings import Finding
from ranktape.analysis.kinds import FindingKind
from ranktape.analysis.memory.words import growth_sentence, held_by, most_telling, place
from ranktape.analysis.report import DeviceHolders, HoldersAt
from ranktape.util.wording import capitalised, size

KINDS = (FindingKind("memory_peak", "Peak memory", is_verdict=True),)


def find(analysis: Analysis) -> Iterator[Finding]:
    if not analysis.job or analysis.job["ranges"]:
        return
    rows = most_telling(analysis.holders.rows)
    if refused := [row for row in rows if row["out_of_memory"]]:
        first = refused[0]
        assert first["out_of_memory"]
        summary = (
            f"{capitalised(place(first))} was refused {size(first['refused_bytes'] or 0)}, "
            f"while its tensors took {_held(first['out_of_memory'])}."
        )
        details = {"memory": "gpu", "reason": "unknown", "requested_bytes": first["refused_bytes"]}
        yield Finding("out_of_memory", _ranks(refused), summary, details=details)
    if growing := [(row, row["growth"]) for row in rows if row["growth"]]:
        row, growth = max(growing, key=lambda pair: pair[1]["bytes_per_step"])
        yield Finding(
            "memory_growth",
            _ranks([row for row, _ in growing]),
            f"Memory grows on {place(row)}. {growth_sentence(growth)}",
            "Find what keeps those tensors after their step, and let go of them.",
            details={"memory": "gpu", "bytes_per_step": growth["bytes_per_step"]},
            where=growth["where"],
        )
    for row in rows[:1]:
        summary = f"The tensors of {place(row)} peak at {_held(row['peak'])}."
        yield Finding("memory_peak", _ranks([row]), summary)


def _held(moment: HoldersAt) -> str:
    return ": ".join(filter(None, (size(moment["bytes"]), held_by(moment))))


def _ranks(rows: list[DeviceHolders]) -> list[int]:
    return sorted({row["rank"] for row in rows if row["rank"] is not None})
