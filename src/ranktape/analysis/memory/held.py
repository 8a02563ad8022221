"""Adds to the findings on memory what `--memory true` knows: the line, and the holders."""

import re

from ranktape.analysis.findings import Finding
from ranktape.analysis.memory.growth import Growth
from ranktape.analysis.memory.holders import Holders
from ranktape.analysis.memory.words import growth_sentence, held_by
from ranktape.analysis.report import DeviceHolders
from ranktape.util.wording import size

_MIN_SHARE = 0.5  # of the growth; a line with less does not explain it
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
    return finding
