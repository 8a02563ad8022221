"""The report, for a terminal or a log."""

from collections.abc import Iterator
from typing import TextIO

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ranktape.analysis.digest import group_by_fate, is_damaged, recorded_ranks
from ranktape.analysis.report import (
    DiagnosticRow,
    GpuMetricRow,
    GpuWorkRow,
    NameTotal,
    RankRow,
    Report,
)
from ranktape.model.steps.sources import step_source
from ranktape.render import timing_text
from ranktape.render.advice_text import advice_blocks
from ranktape.render.blocks import (
    MAX_ROWS,
    heading,
    milliseconds,
    new_table,
    plain,
    rows_left_out,
    who,
    write_blocks,
)
from ranktape.render.compute_text import compute_blocks
from ranktape.render.verdict_text import verdict_blocks
from ranktape.util.wording import as_runs, counted, named_ranks, shortened

_LONGEST_KERNEL_NAME = 130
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


def write_report(report: Report, out: TextIO) -> None:
    write_blocks(lambda width: _blocks(report, width), out)


def _blocks(report: Report, width: int) -> Iterator[RenderableType]:
    if report["job"]:
        yield from verdict_blocks(report)
    yield from _title(report)
    job, ranks = report["job"], report["ranks"]
    if job and ranks:
        yield from _states(ranks, bool(report["steps"]) or any(map(_was_watched, ranks)))
    yield from timing_text.step_times(report, width)
    yield from timing_text.collectives(report)
    yield from timing_text.gpu_time(report["gpu_time"], width)
    yield from advice_blocks(report["advice"])
    yield from compute_blocks(report["compute"])
    if report["gpus"]:
        yield heading("GPU work", "work that overlaps adds up")
        yield from _gpu_work(report["gpus"])
    yield from _gpu_metrics(report["gpu_metrics"])
    if report["kernels"]:
        yield heading("Top kernels", "summed over ranks")
        yield _totals(report["kernels"], "kernel")
    if report["operators"]:
        yield heading("Top operators", "outermost calls, summed over ranks")
        yield _totals(report["operators"], "operator")
    if report["ranges"]:
        yield heading("Top ranges", "NVTX and record_function, summed over ranks")
        yield _totals(report["ranges"], "range")
    if report["diagnostics"]:
        yield heading("Diagnostics")
        for diagnostic in report["diagnostics"]:
            yield from _diagnostic(diagnostic)


def _title(report: Report) -> Iterator[Text]:
    job = report["job"]
    if job is None:
        yield Text("Nothing could be read" if is_damaged(report) else "An empty run", "bold")
        return
    ranks, hosts = recorded_ranks(report)
    facts = [counted(job["processes"], "process"), counted(job["ranges"], "range")]
    if ranks:
        where = f" on {counted(hosts, 'host')}" if hosts else ""
        facts.insert(0, counted(ranks, "rank") + where)
    if job["duration_s"] is not None:
        facts.append(f"{job['duration_s']:,.{1 if job['duration_s'] >= 1 else 3}f} s")
    if job["attempts"] > 1:
        facts.append(f"attempt {job['attempt']} of 0-{job['attempts'] - 1}")
    yield plain(shortened(job["command"]), "bold")
    yield Text(", ".join(facts))


def _was_watched(rank: RankRow) -> bool:
    """Whether its fate is known, so that a count of no steps is news. A capture only `finished`."""
    return rank["exit_code"] is not None or rank["state"] not in ("finished", "missing")


def _states(ranks: list[RankRow], counts_steps: bool) -> Iterator[RenderableType]:
    fates, has_ranks = group_by_fate(ranks), ranks[0]["rank"] is not None
    counts = ["steps", "collectives"] if counts_steps else []
    sources = {rank["step_source"] or "" for rank in ranks if not rank["collectives"]}
    if not all(step_source(source).has_phases for source in sources):
        counts = ["steps"]  # the framework's own collectives are not seen
    table = new_table(*counts, text=("rank" if has_ranks else "pid", "host", "state"))
    for fate in fates[:MAX_ROWS]:
        hosts = list(dict.fromkeys(member["host"] for member in fate.members if member["host"]))
        figures = (f"{fate.steps:,}", f"{fate.collectives:,}")[: len(counts)]
        table.add_row(
            as_runs(fate.numbers),
            plain(", ".join(hosts) or "-" if len(hosts) < 3 else f"{len(hosts)} hosts"),
            Text(fate.ending, _STYLES.get(fate.members[0]["state"], "")),
            *(() if fate.ending == "missing" else figures),
        )
    yield heading("Ranks" if has_ranks else "Processes")
    yield table
    if len(fates) > MAX_ROWS:
        yield Text(f"and {len(fates) - MAX_ROWS} more lines; --format json has all", "dim")


def _gpu_work(rows: list[GpuWorkRow]) -> Iterator[RenderableType]:
    graphs = ["whole graphs ms"] if any(row["graph_ms"] for row in rows) else []
    table = new_table("kernels", "kernel ms", "copy ms", *graphs, text=("rank", "GPU"))
    for row in rows[:MAX_ROWS]:
        times = map(
            milliseconds, (row["kernel_ms"], row["memop_ms"], *(row["graph_ms"] for _ in graphs))
        )
        table.add_row(who(row), plain(", ".join(row["devices"])), f"{row['kernels']:,}", *times)
    yield table
    yield from rows_left_out(len(rows))


def _gpu_metrics(rows: list[GpuMetricRow]) -> Iterator[RenderableType]:
    by_gpu: dict[tuple[str, str], dict[str, GpuMetricRow]] = {}
    for row in (row for row in rows if row["name"] in _METRICS):
        owner = who(row) if row["is_used"] else "-"
        gpu = f"{row['host']}:{row['number']}" if row["host"] else str(row["number"])
        by_gpu.setdefault((owner, gpu), {})[row["name"]] = row
    names = [name for name in _METRICS if any(name in known for known in by_gpu.values())]
    if not names:
        return
    table = new_table(*(_METRICS[name] for name in names), text=("rank", "GPU"))
    for (owner, gpu), known in list(by_gpu.items())[:MAX_ROWS]:
        cells = [_metric(known.get(name)) for name in names]
        table.add_row(owner, plain(gpu), *cells)
    yield heading("GPU metrics", "means over the run; peak memory")
    yield table
    if "GPU Busy" in names:
        yield Text(
            "busy: any kernel ran, however small. capped, hot: slowed by power, by heat.", "dim"
        )
    yield from rows_left_out(len(by_gpu))


def _metric(row: GpuMetricRow | None) -> str:
    if row is None:
        return "-"
    if row["unit"] == "B":
        return f"{row['peak'] / 2**30:.1f}"
    return f"{row['mean']:.0f}" + ("%" if (row["unit"] or "").endswith("%") else "")


def _totals(rows: list[NameTotal], subject: str) -> Table:
    table = new_table("calls", "total ms", "mean µs", "max µs", text=(subject,))
    for row in rows:
        name = row["name"] or ""
        if subject == "operator":
            name = name.removeprefix(_BACKWARD_PREFIX)
        if subject == "kernel":
            name = shortened(name.removeprefix("void "), _LONGEST_KERNEL_NAME)
        table.add_row(
            plain(shortened(f"{row['domain']}:{name}" if row.get("domain") else name)),
            f"{row['calls']:,}",
            *map(milliseconds, (row["total_ms"], row["mean_us"], row["max_us"])),
        )
    return table


def _diagnostic(diagnostic: DiagnosticRow) -> Iterator[RenderableType]:
    ranks, count = diagnostic["ranks"], diagnostic["count"]
    scope = [named_ranks(ranks)] if ranks else []
    scope += [f"{count:,} in all"] if count > 1 else []
    yield Text.assemble(
        (diagnostic["severity"], _STYLES.get(diagnostic["severity"], "")),
        " ",
        plain(diagnostic["code"], "bold"),
        (f" ({'; '.join(scope)})" if scope else "", "dim"),
    )
    yield Padding(plain(f"{diagnostic['message']}. {diagnostic['remedy']}"), (0, 0, 0, 2))
