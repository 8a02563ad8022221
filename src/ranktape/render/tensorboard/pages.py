"""The report as Markdown, for TensorBoard's text tab."""

import re
from collections.abc import Iterable, Iterator

from ranktape.analysis.digest import conclusions
from ranktape.analysis.report import NameTotal, Report
from ranktape.render.advice_text import no_advice, saving
from ranktape.render.blocks import MAX_ROWS, milliseconds, who
from ranktape.render.compute_text import sentences
from ranktape.render.plain import for_terminal
from ranktape.store.schema import PHASES
from ranktape.util.wording import shortened

_MARKUP = re.compile(r"[&<>\\`*_\[\]|#!~]")


def _plain(text: object) -> str:
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", for_terminal(str(text)))


def _table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    names = list(header)
    lines = [names, ["---"] * len(names), *([_plain(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _said(summary: str, evidence: list[str], remedy: str) -> str:
    points = "\n".join(f"- {_plain(line)}" for line in evidence)
    return "\n\n".join(filter(None, (f"**{_plain(summary)}**", points, _plain(remedy))))


def pages(report: Report) -> Iterator[tuple[str, str]]:
    """TensorBoard sorts them by their tags."""
    findings = conclusions(report)
    said = [
        _said(finding["summary"], finding["evidence"], finding["advice"]) for finding in findings
    ]
    yield (
        "report/1_verdict",
        "\n\n".join([*said, *(_plain(row["summary"]) for row in report["notes"])]),
    )
    advice = [
        _said(row["summary"], row["evidence"], f"{saving(row)}: {row['change']}")
        for row in report["advice"]
    ]
    yield "report/2_advice", "\n\n".join(advice) or no_advice(report)
    if timed := [row for row in report["ranks"] if row["step_ms"] is not None][:MAX_ROWS]:
        rows = (
            [who(row), *map(milliseconds, (row["step_ms"], *row["phases_ms"].values()))]
            for row in timed
        )
        yield "report/3_step_time", _table(("rank", "step ms", *PHASES), rows)
    if operators := _operators(report):
        yield "report/4_operators", operators
    if report["kernels"]:
        yield "report/5_kernels", _totals("kernel", report["kernels"])
    if report["diagnostics"]:
        rows = ([row["severity"], row["message"], row["remedy"]] for row in report["diagnostics"])
        yield "report/6_diagnostics", _table(("severity", "what happened", "what to do"), rows)


def _totals(subject: str, rows: list[NameTotal]) -> str:
    cells = (
        (shortened(row["name"] or "", 130), f"{row['calls']:,}", milliseconds(row["total_ms"]))
        for row in rows
    )
    return _table((subject, "calls", "total ms"), cells)


def _operators(report: Report) -> str:
    compute = report["compute"]
    if not compute or compute["tensor_core_share"] is None:
        return _totals("operator", report["operators"]) if report["operators"] else ""
    rows = [
        (
            row["type"],
            row["direction"],
            milliseconds(row["gpu_ms_per_step"] or row["gpu_ms"]),
            f"{row['share']:.0%}",
            f"{row['tensor_core_share'] or 0:.0%}",
            milliseconds(row["tflops"]),
        )
        for row in compute["operators"]
    ]
    time = "GPU ms a step" if compute["sample"]["steps"] else "GPU ms"
    table = _table(("operator", "pass", time, "share", "tensor cores", "TFLOP/s"), rows)
    return "\n\n".join([_plain(" ".join(sentences(compute))), *([table] if rows else [])])
