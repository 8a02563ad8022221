"""Adds to the findings on memory what `--memory true` knows: the line, and the holders."""

import re
from typing import Any

from ranktape.analysis.findings import Finding
from ranktape.analysis.memory.growth import Growth
from ranktape.analysis.memory.holders import Holders
from ranktape.analysis.memory.words import growth_sentence, held_by
from ranktape.analysis.report import DeviceHolders
from ranktape.util.wording import size

_MIN_SHARE = 0.5  # of the growth; a line with less does not explain it
_SLIGHT = 0.05
_OUTSIDE_TENSORS = (
    "Look at Python's objects (tracemalloc), and at libraries' caches: oneDNN keeps an entry for "
    "each input shape. Small tensors that are kept, such as losses, can also keep malloc from "
    "using the space between them again; keep `loss.item()` instead."
)
_FLAG_ADVICE = re.compile(r"(\.|, or see with) `--memory true`[^.]*")  # the flag was given


def _device_of(holders: Holders, process_id: int, memory: str) -> DeviceHolders | None:
    """Of several GPUs, one that refused an allocation, or else the one that ended fullest."""
    rows = [
        row
        for row in holders.of_process(process_id)
        if memory == ("host" if row["device"] is None else "gpu")
    ]
    return max(
        rows, key=lambda row: (bool(row["out_of_memory"]), row["end"]["bytes"]), default=None
    )


def name_lines(holders: Holders, growths: list[Growth]) -> None:
    for growth in growths:
        row = _device_of(holders, growth.process_id, growth.memory)
        line = row["growth"] if row else None
        if line and line["bytes_per_step"] >= _MIN_SHARE * growth.trend.bytes_per_step:
            growth.where = line["where"]


def _is_outside_tensors(row: DeviceHolders, details: dict[str, Any]) -> bool:
    """The end alone does not tell, since the job may have let go of them by then."""
    of_a_line = row["growth"]["bytes_per_step"] if row["growth"] else 0
    return bool(
        row["device"] is None
        and row["end"]["bytes"] < _MIN_SHARE * details["grown_bytes"]
        and of_a_line < _SLIGHT * details["bytes_per_step"]
    )


def with_holders(holders: Holders, finding: Finding) -> Finding:
    """Changes the finding, if it is about memory whose tensors were followed."""
    details = finding.details
    if finding.kind not in ("out_of_memory", "memory_growth") or "process_id" not in details:
        return finding
    if not (row := _device_of(holders, details["process_id"], details["memory"])):
        return finding
    refusal = row["out_of_memory"] if finding.kind == "out_of_memory" else None
    moment, when = (refusal, "At the refusal") if refusal else (row["end"], "At the end")
    held = held_by(moment)
    finding.evidence.append(
        f"{when} its tensors took {size(moment['bytes'])}{held and f': {held}'}."
    )
    if line := row["growth"]:
        finding.evidence.append(growth_sentence(line))
        if details.get("reason") == "leak" and line["where"] and line["where"] in finding.summary:
            finding.where = line["where"]
    finding.advice = _FLAG_ADVICE.sub("", finding.advice)
    if finding.kind == "memory_growth" and _is_outside_tensors(row, details):
        finding.summary += " That growth is not in tensors."
        finding.advice = _OUTSIDE_TENSORS
    return finding
