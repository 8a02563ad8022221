"""The report's tables of steps, collectives, clocks and GPU time."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from ranktape.analysis.findings import counted, duration
from ranktape.analysis.report import Report, Row
from ranktape.render.blocks import (
    MAX_ROWS,
    heading,
    milliseconds,
    new_table,
    plain,
    rows_left_out,
    shortened,
    who,
)
from ranktape.store.schema import PHASES
from ranktape.util.kernel_names import short_name

_STEP_SOURCES = {"backward": "backward passes", "data": "batches", "forward": "forward calls"}
_ROUGH_REPLAY = 0.05


def _own_time(rank: Row) -> float:
    return float(rank["step_ms"] + rank["between_ms"] - (rank["phases_ms"]["collective"] or 0))


def step_times(report: Report, width: int) -> Iterator[RenderableType]:
    ranks, steps = [rank for rank in report["ranks"] if rank["steps"]], report["steps"]
    if not ranks:
        return
    note = "mean ms per step" + (
        " on the GPU" if any(rank["timed_on"] == "gpu" for rank in ranks) else ""
    )
    if (
        warm_up := steps["warm_up"]
        if steps
        else any(rank["timed_steps"] < rank["steps"] for rank in ranks)
    ):
        note += ", after the first" + (f" {warm_up}" if warm_up > 1 else "")
    if all(rank["phases_ms"]["forward"] is None for rank in ranks):
        yield from _whole_steps(ranks, note, steps)
        return
    yield heading("Where step time went", note)
    culprits = {rank for it in report["findings"] for rank in it["ranks"]}
    shown = sorted(ranks, key=lambda it: (it["rank"] in culprits, _own_time(it)))[-MAX_ROWS:]
    between = ["between"] if any(rank["between_ms"] for rank in ranks) else []
    table = new_table("step", *PHASES, *between, text=("rank",))
    table.padding = (0, 1) if width >= 90 else (0, 1, 0, 0)
    for rank in (rank for rank in ranks if rank in shown):
        phases = rank["phases_ms"]
        largest = max(phases, key=lambda phase: phases[phase] or 0)
        cells = [Text(milliseconds(phases[p]), "bold" if p == largest else "") for p in PHASES]
        cells += [Text(milliseconds(rank["between_ms"])) for _ in between]
        table.add_row(who(rank), milliseconds(rank["step_ms"]), *cells)
    yield table
    if between:
        yield Text("between: evaluation, which is in no step.", "dim")
    if len(shown) < len(ranks):
        yield Text(f"The {len(shown)} ranks that wait least; --format json has all.", "dim")
    if any(rank["phases_ms"]["collective"] for rank in ranks):
        yield Text(
            "collective: standing still in one, for the last rank or for the transfer.", "dim"
        )
    if any(rank["phases_ms"]["collective"] is None for rank in ranks):
        yield Text(
            "-: waits for collectives cannot be told apart, and count in other phases.", "dim"
        )
    for source in sorted({rank["step_source"] for rank in ranks} & _STEP_SOURCES.keys()):
        yield Text(f"No optimizer step was seen, so steps are {_STEP_SOURCES[source]}.", "dim")
    if steps:
        yield from step_marks(steps)
    if (replay := report["replay"]) and any(it["kind"] == "straggler" for it in report["findings"]):
        error = abs(replay["replayed_step_ms"] / replay["step_ms"] - 1)
        if error > _ROUGH_REPLAY:
            yield Text(
                f"Costs are rough: a replay of the job as it was is {error:.0%} off.", "yellow"
            )


def _whole_steps(ranks: list[Row], note: str, steps: Row | None) -> Iterator[RenderableType]:
    yield heading("Step time", note)
    shown = sorted(ranks, key=lambda row: row["step_ms"])[-MAX_ROWS:]
    columns = ["step", "between"] if any(rank["between_ms"] for rank in ranks) else ["step"]
    table = new_table(*columns, text=("rank",))
    for rank in (rank for rank in ranks if rank in shown):
        table.add_row(who(rank), *(milliseconds(rank[f"{column}_ms"]) for column in columns))
    yield table
    if "between" in columns:
        yield Text("between: evaluation, or the time between two calls of `fit`.", "dim")
    if len(shown) < len(ranks):
        yield Text(f"The {len(shown)} slowest ranks; --format json has all.", "dim")
    if steps:
        yield from step_marks(steps)


def step_marks(steps: Row) -> Iterator[Text]:
    if steps["source"] == "tensorflow":
        yield plain(
            f"A step ends with TensorFlow's `{shortened(steps['mark'])}`. The phases and "
            "collectives inside it are not recorded.",
            "dim",
        )
    elif steps["source"] == "range":
        yield plain(f"A step ends with the range `{shortened(steps['mark'])}`.", "dim")
    elif steps["source"] in ("pattern", "kernel"):
        kind = "kernel" if steps["source"] == "kernel" else "range"
        name = shortened(short_name(steps["mark"]) if kind == "kernel" else steps["mark"], 60)
        yield plain(
            f"Nothing marks the steps, so each is taken to end with the {kind} `{name}`, which "
            "repeats. It may be a layer; --step-range names another.",
            "dim",
        )


def collectives(report: Report) -> Iterator[RenderableType]:
    rows = report["collectives"]
    if rows:
        yield heading("Collectives", "mean ms per call; wait: for the last rank to enter")
        columns = ("ranks", "calls", "MB", "total", "wait", "transfer", "bus GB/s")
        table = new_table(*columns, text=("collective",))
        for row in rows:
            size = row["mean_bytes"] and row["mean_bytes"] / 1e6
            figures = (
                size,
                row["mean_ms"],
                row["wait_ms"],
                row["transfer_ms"],
                row["bus_gb_per_s"],
            )
            table.add_row(
                row["name"],
                str(row["group_size"] or "-"),
                f"{row['calls']:,}",
                *map(milliseconds, figures),
            )
        yield table
        if unmatched := sum(row["unmatched"] for row in rows):
            yield Text(
                f"{counted(unmatched, 'call')} could not be matched with another rank's.", "dim"
            )
    if (report["steps"] or {}).get("source") != "tensorflow" or rows:
        yield from clock_notes(report["clock"])


def clock_notes(clock: Row) -> Iterator[Text]:
    clocks = clock["clocks"]
    if len(clocks) < 2:
        return
    if clock["error_ms"] is None:
        words = (
            f"No collective ties all {len(clocks):,} clocks together, so their error is unknown."
        )
        yield Text(f"{words} Only lengths of time are compared.", "dim")
        return
    apart_ms = max(it["offset_ms"] for it in clocks) - min(it["offset_ms"] for it in clocks)
    drift_ppm = max(it["drift_ppm"] for it in clocks) - min(it["drift_ppm"] for it in clocks)
    moved = f" They were up to {duration(apart_ms * 1e6)} apart" + (
        f", drifting {drift_ppm:.0f} ppm" if drift_ppm >= 1 else ""
    )
    fitted = f"The {len(clocks):,} clocks are fitted to within {duration(clock['error_ms'] * 1e6)}."
    yield Text(fitted + (f"{moved}." if apart_ms > clock["error_ms"] else ""), "dim")


def gpu_time(rows: list[Row], width: int) -> Iterator[RenderableType]:
    if not rows:
        return
    key = "step" if any(row["step"] for row in rows) else "whole"
    rows = [row for row in rows if row[key]]
    yield heading(
        "Where GPU time went",
        "mean ms per step" if key == "step" else "ms, from first work to last",
    )
    columns = {"compute": "compute_ms", "comm": "communication_ms", "overlap": "overlap_ms"}
    columns |= {"copies": "copy_ms", "idle": "idle_ms", "for host": "idle_host_ms"}
    memory = ["peak GiB"] if any(row[key]["peak_memory_bytes"] for row in rows) else []
    table = new_table(*columns, "launch delay", *memory, text=("rank", "GPU"))
    table.padding = (0, 1) if width >= 90 else (0, 1, 0, 0)
    for row in rows[:MAX_ROWS]:
        times = row[key]
        delay_ms = times["launch_delay_ms"] / times["launches"] if times["launches"] else None
        peak = times["peak_memory_bytes"] and times["peak_memory_bytes"] / 2**30
        figures = (*(times[it] for it in columns.values()), delay_ms, *[peak] * len(memory))
        table.add_row(who(row), str(row["device"]), *map(milliseconds, figures))
    yield table
    yield from rows_left_out(len(rows))
    yield Text(
        "for host: idle with nothing launched. launch delay: of one kernel, until it starts.", "dim"
    )
