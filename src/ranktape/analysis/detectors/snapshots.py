"""What a memory snapshot shows, since it has no steps or times to judge."""

from collections.abc import Iterator

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.findings import Finding
from ranktape.analysis.kinds import FindingKind
from ranktape.analysis.memory.words import held_by, most_telling, place
from ranktape.util.wording import size

KINDS = (FindingKind("memory_peak", "Peak memory", is_verdict=True),)


def find(analysis: Analysis) -> Iterator[Finding]:
    if not analysis.job or analysis.job["ranges"]:
        return
    for row in most_telling(analysis.holders.rows)[:1]:
        peak = row["peak"]
        summary = f"The tensors of {place(row)} peak at {size(peak['bytes'])}: {held_by(peak)}."
        yield Finding("memory_peak", [] if row["rank"] is None else [row["rank"]], summary)
