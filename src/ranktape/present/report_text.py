"""The report, for a terminal or a log."""

import signal
from collections.abc import Iterator
from typing import TextIO

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ranktape.analysis.report import Report, Row
from ranktape.present.plain import for_terminal
from ranktape.store.overview import as_runs
from ranktape.store.schema import PHASES

_LOG_WIDTH = 110
_MOST_RANKS_SHOWN = 32
_LONGEST_NAME, _LONGEST_KERNEL_NAME = 200, 130
_BACKWARD_PREFIX = "autograd::engine::evaluate_function: "
_STYLES = {
    "error": "bold red",
    "warning": "yellow",
    "failed": "red",
    "killed": "red",
    "missing": "yellow",
}
_METRICS = {
    "GPU Busy": "busy",
    "SMs Active": "SMs",
    "Tensor Active": "tensor",
    "DRAM Active": "DRAM",
    "Memory Used": "GiB",
    "Power": "W",
    "Temperature": "°C",
    "Throttled by Power": "capped",
    "Throttled by Heat": "hot",
}
_STEP_SOURCES = {"backward": "backward passes", "data": "batches", "forward": "forward calls"}


def write_report(report: Report, out: TextIO) -> None:
    console = Console(file=out, width=None if out.isatty() else _LOG_WIDTH, highlight=False)
    with console.capture() as captured:
        for block in _blocks(report, console.width):
            console.print(block)
    # One write, so that the reports of several wrappers do not interleave.
    out.write("".join(line.rstrip(" ") + "\n" for line in captured.get().split("\n")[:-1]))


def _plain(text: str | None, style: str = "") -> Text:
    """A Text is never read as markup."""
    return Text(for_terminal(text or ""), style)


def _heading(title: str, note: str = "") -> Text:
    return Text.assemble("\n", (title, "bold"), (f"  {note}" if note else "", "dim"))


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def _table(*numbers: str, text: tuple[str, ...]) -> Table:
    table = Table(box=None, header_style="dim", pad_edge=False)
    for header in text:
        table.add_column(header, overflow="fold")
    for header in numbers:
        table.add_column(header, justify="right", no_wrap=True, min_width=len(header))
    return table


def _blocks(report: Report, width: int) -> Iterator[RenderableType]:
    yield from _title(report)
    ranks = report["ranks"]
    if ranks:
        yield from _states(ranks, counts_steps="tape" in report["job"]["formats"])
    if stepping := [rank for rank in ranks if rank["steps"]]:
        yield from _step_times(stepping, width)
    if report["gpus"]:
        yield _heading("GPU work", "work that overlaps adds up")
        yield from _gpu_work(report["gpus"])
    yield from _gpu_metrics(report.get("gpu_metrics", []))
    if report["kernels"]:
        yield _heading("Top kernels", "summed over ranks")
        yield _totals(report["kernels"], "kernel")
    if report["operators"]:
        yield _heading("Top operators", "outermost calls, summed over ranks")
        yield _totals(report["operators"], "operator")
    if report["ranges"]:
        yield _heading("Top ranges", "NVTX and record_function, summed over ranks")
        yield _totals(report["ranges"], "range")
    if report["diagnostics"]:
        yield _heading("Diagnostics")
        for diagnostic in report["diagnostics"]:
            yield from _diagnostic(diagnostic)


def _title(report: Report) -> Iterator[Text]:
    job = report["job"]
    if job is None:
        yield Text("An empty run", "bold")
        return
    found = [
        rank for rank in report["ranks"] if rank["rank"] is not None and rank["pid"] is not None
    ]
    facts = [_counted(job["processes"], "process"), _counted(job["ranges"], "range")]
    if found:
        hosts = len({rank["host"] for rank in found} - {None})
        where = f" on {_counted(hosts, 'host')}" if hosts else ""
        facts.insert(0, _counted(len(found), "rank") + where)
    if job["duration_s"] is not None:
        facts.append(f"{job['duration_s']:,.{1 if job['duration_s'] >= 1 else 3}f} s")
    if job["attempts"] > 1:
        facts.append(f"attempt {job['attempt']} of 0-{job['attempts'] - 1}")
    yield _plain(_shortened(job["command"]), "bold")
    yield Text(", ".join(facts))


def _shortened(text: str, longest: int = _LONGEST_NAME) -> str:
    return text if len(text) <= longest else text[:longest] + "…"


def _who(rank: Row) -> str:
    return f"pid {rank['pid']}" if rank["rank"] is None else str(rank["rank"])


def _state(rank: Row) -> str:
    if rank["signal"] is not None:
        names = {int(member): member.name for member in signal.Signals}
        return f"killed ({names.get(rank['signal'], rank['signal'])})"
    return f"failed (exit {rank['exit_code']})" if rank["state"] == "failed" else str(rank["state"])


def _states(ranks: list[Row], counts_steps: bool) -> Iterator[RenderableType]:
    """Ranks that fared alike share a line, so that the odd one stands out among a thousand."""
    alike: dict[tuple[str, int, int], list[Row]] = {}
    for rank in ranks:
        alike.setdefault((_state(rank), rank["steps"], rank["collectives"]), []).append(rank)
    has_ranks = ranks[0]["rank"] is not None
    counted = ("steps", "collectives") if counts_steps else ()
    table = _table(*counted, text=("rank" if has_ranks else "pid", "host", "state"))
    for (state, steps, collectives), members in list(alike.items())[:_MOST_RANKS_SHOWN]:
        hosts = list(dict.fromkeys(member["host"] for member in members if member["host"]))
        table.add_row(
            as_runs(member["rank" if has_ranks else "pid"] for member in members),
            _plain(", ".join(hosts) or "-" if len(hosts) < 3 else f"{len(hosts)} hosts"),
            Text(state, _STYLES.get(members[0]["state"], "")),
            *(() if state == "missing" or not counts_steps else (f"{steps:,}", f"{collectives:,}")),
        )
    yield _heading("Ranks" if has_ranks else "Processes")
    yield table
    if len(alike) > _MOST_RANKS_SHOWN:
        yield Text(f"and {len(alike) - _MOST_RANKS_SHOWN} more lines; --format json has all", "dim")


def _milliseconds(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{2 if value < 10 else 1}f}"


def _own_time(rank: Row) -> float:
    return float(rank["step_ms"] + rank["between_ms"] - (rank["phases_ms"]["collective"] or 0))


def _step_times(ranks: list[Row], width: int) -> Iterator[RenderableType]:
    note = "mean ms per step"
    if any(rank["timed_steps"] < rank["steps"] for rank in ranks):
        note += ", after the first"
    yield _heading("Where step time went", note)
    shown = sorted(ranks, key=_own_time, reverse=True)[:_MOST_RANKS_SHOWN]
    between = ["between"] if any(rank["between_ms"] for rank in ranks) else []
    table = _table("step", *PHASES, *between, text=("rank",))
    table.padding = (0, 1) if width >= 90 else (0, 1, 0, 0)
    for rank in (rank for rank in ranks if rank in shown):
        phases = rank["phases_ms"]
        largest = max(phases, key=lambda phase: phases[phase] or 0)
        cells = [Text(_milliseconds(phases[p]), "bold" if p == largest else "") for p in PHASES]
        cells += [Text(_milliseconds(rank["between_ms"])) for _ in between]
        table.add_row(_who(rank), _milliseconds(rank["step_ms"]), *cells)
    yield table
    if between:
        yield Text("between: evaluation, which is in no step.", "dim")
    if len(shown) < len(ranks):
        yield Text(f"The {len(shown)} ranks that wait least; --format json has all.", "dim")
    if any(rank["phases_ms"]["collective"] for rank in ranks):
        yield Text(
            "collective: idle in a collective. The rank that waits least is the slow one.", "dim"
        )
    if any(rank["phases_ms"]["collective"] is None for rank in ranks):
        yield Text(
            "-: waits for collectives cannot be told apart, and count in other phases.", "dim"
        )
    for source in sorted({rank["step_source"] for rank in ranks} & _STEP_SOURCES.keys()):
        yield Text(f"No optimizer step was seen, so steps are {_STEP_SOURCES[source]}.", "dim")


def _gpu_work(rows: list[Row]) -> Iterator[RenderableType]:
    shown = {"kernel_ms": "kernel ms", "memop_ms": "copy ms"}
    if any(row.get("graph_ms") for row in rows):
        shown["graph_ms"] = "whole graphs ms"
    table = _table("kernels", *shown.values(), text=("rank", "GPU"))
    for row in rows[:_MOST_RANKS_SHOWN]:
        times = (_milliseconds(row[column]) for column in shown)
        table.add_row(_who(row), _plain(", ".join(row["devices"])), f"{row['kernels']:,}", *times)
    yield table
    if len(rows) > _MOST_RANKS_SHOWN:
        yield Text(f"and {len(rows) - _MOST_RANKS_SHOWN} more; --format json has all", "dim")


def _gpu_metrics(rows: list[Row]) -> Iterator[RenderableType]:
    by_gpu: dict[tuple[str, str], dict[str, Row]] = {}
    for row in (row for row in rows if row["name"] in _METRICS):
        owner = _who(row) if row["is_used"] else "-"
        gpu = f"{row['host']}:{row['number']}" if row["host"] else str(row["number"])
        by_gpu.setdefault((owner, gpu), {})[row["name"]] = row
    names = [name for name in _METRICS if any(name in known for known in by_gpu.values())]
    if not names:
        return
    table = _table(*(_METRICS[name] for name in names), text=("rank", "GPU"))
    for (owner, gpu), known in list(by_gpu.items())[:_MOST_RANKS_SHOWN]:
        cells = [_metric(known.get(name)) for name in names]
        table.add_row(owner, _plain(gpu), *cells)
    yield _heading("GPU metrics", "means over the run; peak memory")
    yield table
    if "GPU Busy" in names:
        yield Text(
            "busy: any kernel ran, however small. capped, hot: slowed by power, by heat.", "dim"
        )
    if len(by_gpu) > _MOST_RANKS_SHOWN:
        yield Text(f"and {len(by_gpu) - _MOST_RANKS_SHOWN} more; --format json has all", "dim")


def _metric(row: Row | None) -> str:
    if row is None:
        return "-"
    if row["unit"] == "B":
        return f"{row['peak'] / 2**30:.1f}"
    return f"{row['mean']:.0f}" + "%" * (row["unit"] or "").endswith("%")


def _totals(rows: list[Row], subject: str) -> Table:
    table = _table("calls", "total ms", "mean µs", "max µs", text=(subject,))
    for row in rows:
        name = row["name"].removeprefix(_BACKWARD_PREFIX) if subject == "operator" else row["name"]
        if subject == "kernel":
            name = _shortened(name.removeprefix("void "), _LONGEST_KERNEL_NAME)
        table.add_row(
            _plain(_shortened(f"{row['domain']}:{name}" if row.get("domain") else name)),
            f"{row['calls']:,}",
            *(_milliseconds(row[column]) for column in ("total_ms", "mean_us", "max_us")),
        )
    return table


def _diagnostic(diagnostic: Row) -> Iterator[RenderableType]:
    ranks, count = diagnostic["ranks"], diagnostic["count"]
    scope = [f"rank{'s' * (len(ranks) > 1)} {as_runs(ranks)}"] if ranks else []
    scope += [f"{count:,} in all"] if count > 1 else []
    yield Text.assemble(
        (diagnostic["severity"], _STYLES.get(diagnostic["severity"], "")),
        " ",
        _plain(diagnostic["code"], "bold"),
        (f" ({'; '.join(scope)})" if scope else "", "dim"),
    )
    yield Padding(_plain(f"{diagnostic['message']}. {diagnostic['remedy']}"), (0, 0, 0, 2))
