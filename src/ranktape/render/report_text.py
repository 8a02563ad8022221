"""The report, for a terminal or a log."""

import re
from collections.abc import Callable, Iterator
from typing import TextIO

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from ranktape.analysis.digest import (
    count_events,
    group_by_fate,
    has_events,
    is_damaged,
    recorded_ranks,
    was_watched,
)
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
    Section,
    heading,
    milliseconds,
    new_table,
    plain,
    rows_left_out,
    who,
    write_sections,
)
from ranktape.render.compute_text import compute_blocks
from ranktape.render.holders_text import holder_blocks
from ranktape.render.verdict_text import verdict_blocks
from ranktape.util.kernel_names import display_name
from ranktape.util.wording import as_runs, counted, named_ranks, shortened

_TWO_SCREENS = 70  # lines
_FEW_ROWS, _FEW_NAMES = 8, 5
_LONGEST_KERNEL_NAME = 130
_LISTED = {
    "kernel": "over the whole recording and all ranks",
    "operator": "outermost calls, summed over ranks",
    "range": "NVTX and annotations, summed over ranks",
}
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
    "SM Active": "SMs",  # in earlier versions of nsys
    "Tensor Active": "tensor",
    "DRAM Active": "DRAM",
    "Memory Used": "GiB",
    "Power": "W",
    "Temperature": "°C",
    "Throttled by Power": "capped",
    "Throttled by Heat": "hot",
}


def write_report(
    report: Report, out: TextIO, is_full: bool = False, lists_all: bool = False
) -> None:
    """Unless it `is_full`, it fits two screens. With `lists_all`, no list of names is cut."""
    if (history := report["history"]) and history[
        "span"
    ]:  # the tables are of the job's last events
        blocks = verdict_blocks(report, is_full=True)
        write_sections(lambda _: map(Section, [blocks]), out)
    elif is_full:
        write_sections(lambda width: _in_full(report, width), out)
    else:
        write_sections(lambda width: _in_brief(report, width, lists_all), out, _TWO_SCREENS)


def _in_full(report: Report, width: int) -> Iterator[Section]:
    parts = (
        verdict_blocks(report, is_full=True),
        _title(report),
        _states(report, MAX_ROWS),
        holder_blocks(report["memory_holders"], _FEW_ROWS),
        timing_text.step_times(report, width, MAX_ROWS, is_full=True),
        timing_text.collectives(report, len(report["collectives"])),
        timing_text.gpu_time(report["gpu_time"], width, MAX_ROWS, is_full=True),
        advice_blocks(report["advice"], is_full=True),
        compute_blocks(report["compute"]),
        _gpu_work(report["gpus"]),
        _gpu_metrics(report["gpu_metrics"], MAX_ROWS),
        _totals(report["kernels"], "kernel", _long_name),
        _totals(report["operators"], "operator"),
        _totals(report["ranges"], "range"),
        _diagnostics(report["diagnostics"]),
    )
    return map(Section, parts)


def _in_brief(report: Report, width: int, lists_all: bool) -> Iterator[Section]:
    def names(rows: list[NameTotal], subject: str, priority: int) -> Section:
        shown = rows if lists_all else rows[: _FEW_NAMES * (1 if report["kernels"] else 2)]
        name = display_name if subject == "kernel" else None
        return Section(_totals(shown, subject, name), 0 if lists_all else priority)

    is_plain = not any(map(was_watched, report["ranks"]))
    compute = report["compute"]
    yield Section(verdict_blocks(report, is_full=False))
    yield Section(_title(report))
    yield Section(() if is_plain else _states(report, _FEW_ROWS), 2)
    yield Section(holder_blocks(report["memory_holders"], 1))
    yield Section(timing_text.step_times(report, width, _FEW_ROWS, is_full=False), 3)
    yield Section(timing_text.collectives(report, _FEW_ROWS // 2), 6)
    yield Section(timing_text.gpu_time(report["gpu_time"], width, _FEW_ROWS // 2, is_full=False), 4)
    yield Section(advice_blocks(report["advice"], is_full=False))
    yield Section(compute_blocks(compute and {**compute, "operators": []}), 1)
    yield Section(_gpu_metrics(report["gpu_metrics"], _FEW_ROWS // 2), 7)
    yield names(report["kernels"], "kernel", 5)
    # With kernels, an operator's time on the host says little.
    yield names(report["operators"] if lists_all or not report["kernels"] else [], "operator", 9)
    yield names(report["ranges"], "range", 8)
    yield Section(_diagnostics(_each_once(report["diagnostics"])))
    if has_events(report):
        yield Section([Text("\n`ranktape report --full` gives the rest.", "dim")])


def _each_once(diagnostics: list[DiagnosticRow]) -> list[DiagnosticRow]:
    """The first message of each code stands for all."""
    by_code: dict[str, DiagnosticRow] = {}
    for row in diagnostics:
        first = by_code.get(row["code"])
        by_code[row["code"]] = (
            {
                **first,
                "count": first["count"] + row["count"],
                "ranks": sorted({*first["ranks"], *row["ranks"]}),
            }
            if first
            else row
        )
    return list(by_code.values())


def _title(report: Report) -> Iterator[Text]:
    job = report["job"]
    if job is None:
        yield Text("Nothing could be read" if is_damaged(report) else "An empty run", "bold")
        return
    ranks, hosts = recorded_ranks(report)
    facts = [counted(job["processes"], "process"), count_events(report)]
    if ranks:
        where = f" on {counted(hosts, 'host')}" if hosts else ""
        facts.insert(0, counted(ranks, "rank") + where)
    if job["duration_s"] is not None:
        facts.append(f"{job['duration_s']:,.{1 if job['duration_s'] >= 1 else 3}f} s")
    models = {device.rpartition(" (")[0] for row in report["gpus"] for device in row["devices"]}
    facts += sorted(models - {"GPU", ""})[:2]
    if job["attempts"] > 1:
        facts.append(f"attempt {job['attempt']} of 0-{job['attempts'] - 1}")
    yield plain(shortened(job["command"]), "bold")
    yield plain(", ".join(facts))


def _states(report: Report, most: int) -> Iterator[RenderableType]:
    if not report["job"] or not (ranks := report["ranks"]):
        return
    fates, has_ranks = group_by_fate(ranks), ranks[0]["rank"] is not None
    counts_steps = bool(report["steps"]) or any(map(was_watched, ranks))
    counts = ["steps", "collectives"] if counts_steps else []
    sources = {rank["step_source"] or "" for rank in ranks if not rank["collectives"]}
    if not all(step_source(source).has_phases for source in sources):
        counts = ["steps"]  # the framework's own collectives are not seen
    if any(rank["state"] == "unknown" for rank in ranks):
        counts = ["collectives"]  # a dump has nothing else
    roles = ["role"] if any(rank["task"] for rank in ranks) else []
    table = new_table(*counts, text=("rank" if has_ranks else "pid", *roles, "host", "state"))
    for fate in fates[:most]:
        hosts = list(dict.fromkeys(member["host"] for member in fate.members if member["host"]))
        figures = [f"{fate.steps if count == 'steps' else fate.collectives:,}" for count in counts]
        table.add_row(
            as_runs(fate.numbers),
            *(plain(_roles(fate.members)) for _ in roles),
            plain(", ".join(hosts) or "-" if len(hosts) < 3 else f"{len(hosts)} hosts"),
            Text(fate.ending, _STYLES.get(fate.members[0]["state"], "")),
            *(() if fate.ending == "missing" else figures),
        )
    yield heading("Ranks" if has_ranks else "Processes")
    yield table
    yield from rows_left_out(len(fates), most)


def _roles(ranks: list[RankRow]) -> str:
    """TensorFlow's tasks without their numbers, or Ray's actors."""
    names = dict.fromkeys(re.sub(r" \d+$", "", rank["task"]) for rank in ranks if rank["task"])
    return shortened(", ".join(names), 40) or "-"


def _gpu_work(rows: list[GpuWorkRow]) -> Iterator[RenderableType]:
    if not rows:
        return
    yield heading("GPU work", "work that overlaps adds up")
    graphs = ["whole graphs ms"] if any(row["graph_ms"] for row in rows) else []
    table = new_table("kernels", "kernel ms", "copy ms", *graphs, text=("rank", "GPU"))
    for row in rows[:MAX_ROWS]:
        times = map(
            milliseconds, (row["kernel_ms"], row["memop_ms"], *(row["graph_ms"] for _ in graphs))
        )
        table.add_row(who(row), plain(", ".join(row["devices"])), f"{row['kernels']:,}", *times)
    yield table
    yield from rows_left_out(len(rows))


def _gpu_metrics(rows: list[GpuMetricRow], most: int) -> Iterator[RenderableType]:
    by_gpu: dict[tuple[str, str], dict[str, GpuMetricRow]] = {}
    for row in (row for row in rows if row["name"] in _METRICS):
        owner = who(row) if row["is_used"] else "-"
        gpu = f"{row['host']}:{row['number']}" if row["host"] else str(row["number"])
        by_gpu.setdefault((owner, gpu), {})[row["name"]] = row
    names = [name for name in _METRICS if any(name in known for known in by_gpu.values())]
    if not names:
        return
    table = new_table(*(_METRICS[name] for name in names), text=("rank", "GPU"))
    for (owner, gpu), known in list(by_gpu.items())[:most]:
        cells = [_metric(known.get(name)) for name in names]
        table.add_row(owner, plain(gpu), *cells)
    yield heading("GPU metrics", "means over the run; peak memory")
    yield table
    if "GPU Busy" in names:
        yield Text(
            "busy: any kernel ran, however small. capped, hot: slowed by power, by heat.", "dim"
        )
    yield from rows_left_out(len(by_gpu), most)


def _metric(row: GpuMetricRow | None) -> str:
    if row is None:
        return "-"
    if row["unit"] == "B":
        return f"{row['peak'] / 2**30:.1f}"
    return f"{row['mean']:.0f}" + ("%" if (row["unit"] or "").endswith("%") else "")


def _long_name(kernel: str) -> str:
    return shortened(kernel.removeprefix("void "), _LONGEST_KERNEL_NAME)


def _totals(
    rows: list[NameTotal], subject: str, shown: Callable[[str], str] | None = None
) -> Iterator[RenderableType]:
    if not rows:
        return
    table = new_table("calls", "total ms", "mean µs", "max µs", text=(subject,))
    for row in rows:
        name = (row["name"] or "").removeprefix(_BACKWARD_PREFIX)
        name = shown(name) if shown else name
        table.add_row(
            plain(shortened(f"{row['domain']}:{name}" if row.get("domain") else name)),
            f"{row['calls']:,}",
            *map(milliseconds, (row["total_ms"], row["mean_us"], row["max_us"])),
        )
    yield heading(f"Top {subject}s", _LISTED[subject])
    yield table


def _diagnostics(diagnostics: list[DiagnosticRow]) -> Iterator[RenderableType]:
    if diagnostics:
        yield heading("Diagnostics")
    for diagnostic in diagnostics:
        yield from _diagnostic(diagnostic)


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
