"""The report's tables of steps, collectives, clocks and GPU time."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from ranktape.analysis.digest import (
    MOST_IN_NO_PHASE,
    culprits_of,
    gpu_periods,
    own_time_ms,
    recorded_ranks,
    unmatched_calls,
    was_watched,
)
from ranktape.analysis.report import ClockFacts, GpuTimeRow, RankRow, Report, StepFacts
from ranktape.model.steps.sources import step_source
from ranktape.render.blocks import (
    heading,
    milliseconds,
    new_table,
    plain,
    rows_left_out,
    who,
)
from ranktape.render.throughput_text import throughput_sentences
from ranktape.store.schema import PHASES
from ranktape.util.kernel_names import short_name
from ranktape.util.wording import counted, duration, named_ranks, shortened

_ROUGH_REPLAY = 0.05
_NOTABLE = 0.05  # of the time


def step_times(report: Report, width: int, most: int, is_full: bool) -> Iterator[RenderableType]:
    ranks, steps = [rank for rank in report["ranks"] if rank["steps"]], report["steps"]
    if not any(rank["step_ms"] for rank in ranks):
        return
    note = (f"mean ms of {counted(steps['timed'], 'step')}" if steps else "mean ms per step") + (
        " on the GPU" if any(rank["timed_on"] == "gpu" for rank in ranks) else ""
    )
    if (
        warm_up := steps["warm_up"]
        if steps
        else any(rank["timed_steps"] < rank["steps"] for rank in ranks)
    ):
        note += ", after the first" + (f" {warm_up}" if warm_up > 1 else "")
    if not any(rank["phases_ms"][name] for rank in ranks for name in {*PHASES} - {"other"}):
        yield from _whole_steps(ranks, note, steps, most)
        return
    if not is_full and all(map(_is_partly_marked, ranks)):
        yield from _whole_steps(ranks, note, steps, most)
        return
    yield heading("Where step time went", note)
    culprits = culprits_of(report)
    shown = sorted(ranks, key=lambda row: (row["rank"] in culprits, own_time_ms(row)))[-most:]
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
        yield Text("between: what is in no step, such as an evaluation or a rollout.", "dim")
    if any(rank["timed_on"] == "gpu" for rank in ranks):
        yield Text("A phase has the kernels and copies that it starts, and its gaps.", "dim")
    if len(shown) < len(ranks):
        yield Text(f"The {len(shown)} ranks that wait least; --format json has all.", "dim")
    if any(rank["phases_ms"]["collective"] for rank in ranks):
        meaning = "standing still in one, for the last rank or for the transfer"
        if all(rank["transfer_ms"] is None and rank["wait_ms"] is not None for rank in ranks):
            meaning = "asleep within the step, for longer than the rank that sleeps least"
        yield Text(f"collective: {meaning}.", "dim")
    if any(rank["phases_ms"]["collective"] is None for rank in ranks):
        yield Text(
            "-: waits for collectives cannot be told apart, and count in other phases.", "dim"
        )
    elif any(None in rank["phases_ms"].values() for rank in ranks):
        yield Text("-: nothing in the recording marks that phase.", "dim")
    yield from _stand_ins(ranks)
    if steps:
        yield from step_marks(steps)
    yield from map(Text, throughput_sentences(report))
    if (replay := report["replay"]) and any(
        finding["details"].get("is_replayed") for finding in report["findings"]
    ):
        error = abs(replay["replayed_step_ms"] / replay["step_ms"] - 1)
        if error > _ROUGH_REPLAY:
            yield Text(
                f"Costs are rough: a replay of the job as it was is {error:.0%} off.", "yellow"
            )


def _is_partly_marked(rank: RankRow) -> bool:
    in_no_phase = (rank["phases_ms"]["other"] or 0) > MOST_IN_NO_PHASE * (rank["step_ms"] or 0)
    return in_no_phase and rank["timed_on"] == "gpu" and not was_watched(rank)


def _stand_ins(ranks: list[RankRow]) -> Iterator[Text]:
    stand_ins = [step_source(rank["step_source"] or "").stands_in for rank in ranks]
    for stand_in in sorted(set(stand_ins) - {""}):
        own = [row["rank"] for row, it in zip(ranks, stand_ins, strict=True) if it == stand_in]
        known = [rank for rank in own if rank is not None]
        where = f" on {named_ranks(known) if known else 'some'}" if len(own) < len(ranks) else ""
        steps = "steps there" if where else "steps"
        seen = "seen" if any(map(was_watched, ranks)) else "marked"
        yield Text(f"No optimizer step was {seen}{where}, so {steps} are {stand_in}.", "dim")


def _whole_steps(
    ranks: list[RankRow], note: str, steps: StepFacts | None, most: int
) -> Iterator[RenderableType]:
    yield heading("Step time", note)
    shown = sorted(ranks, key=lambda row: row["step_ms"] or 0)[-most:]
    columns = ["step", "between"] if any(rank["between_ms"] for rank in ranks) else ["step"]
    table = new_table(*columns, text=("rank",))
    for rank in (rank for rank in ranks if rank in shown):
        table.add_row(
            who(rank), *map(milliseconds, (rank["step_ms"], rank["between_ms"])[: len(columns)])
        )
    yield table
    if "between" in columns:
        yield Text("between: what is in no step, such as an evaluation.", "dim")
    if len(shown) < len(ranks):
        yield Text(f"The {len(shown)} slowest ranks; --format json has all.", "dim")
    if steps:
        yield from step_marks(steps)


def step_marks(steps: StepFacts) -> Iterator[Text]:
    source, mark = step_source(steps["source"]), steps["mark"]
    if source.is_guess:
        name = shortened(short_name(mark) if source.is_on_gpu else mark, 60)
        yield plain(
            f"Nothing marks the steps, so each is taken to end with {source.marked_by} `{name}`, "
            "where the work repeats. It may be only a part of a step; --step-range names another.",
            "dim",
        )
    elif source.marked_by:
        sentence = f"A step ends with {source.marked_by} `{shortened(mark)}`."
        if not source.has_phases:
            sentence += " Its passes and collectives are not recorded."
        yield plain(sentence, "dim")


def collectives(report: Report, most: int) -> Iterator[RenderableType]:
    rows = report["collectives"]
    if rows:
        period = "a step" if rows[0]["cost_period"] == "step" else "all"
        yield heading("Collectives", f"a rank's ms in {period}; wait: for the last rank to enter")
        columns = ("ranks", "calls", "MB", "total", "wait", "transfer", "bus GB/s")
        table = new_table(*columns, text=("collective",))
        for row in rows[:most]:
            size = row["mean_bytes"] and row["mean_bytes"] / 1e6
            figures = (
                size,
                row["cost_ms"],
                row["cost_wait_ms"],
                row["cost_transfer_ms"],
                row["bus_gb_per_s"],
            )
            table.add_row(
                plain(row["name"] + (f" ({row['group']})" if row["group"] else "")),
                str(row["group_size"] or "-"),
                f"{row['calls']:,}",
                *map(milliseconds, figures),
            )
        yield table
        yield from rows_left_out(len(rows), most)
        if recorded_ranks(report)[0] == 1:
            yield Text("No other rank was recorded, so waits are not told apart.", "dim")
        elif unmatched := unmatched_calls(report):
            yield Text(
                f"{counted(unmatched, 'call')} could not be matched with another rank's.", "dim"
            )
    if rows or not report["steps"] or step_source(report["steps"]["source"]).has_phases:
        yield from clock_notes(report["clock"])


def clock_notes(clock: ClockFacts) -> Iterator[Text]:
    clocks = clock["clocks"]
    if len(clocks) < 2:
        return
    if clock["error_ms"] is None:
        words = (
            f"No collective ties all {len(clocks):,} clocks together, so their error is unknown."
        )
        yield Text(f"{words} Only lengths of time are compared.", "dim")
        return
    apart_ms = max(row["offset_ms"] for row in clocks) - min(row["offset_ms"] for row in clocks)
    drift_ppm = max(row["drift_ppm"] for row in clocks) - min(row["drift_ppm"] for row in clocks)
    moved = f" They were up to {duration(apart_ms * 1e6)} apart" + (
        f", drifting {drift_ppm:.0f} ppm" if drift_ppm >= 1 else ""
    )
    fitted = f"The {len(clocks):,} clocks are fitted to within {duration(clock['error_ms'] * 1e6)}."
    yield Text(fitted + (f"{moved}." if apart_ms > clock["error_ms"] else ""), "dim")


def gpu_time(
    gpus: list[GpuTimeRow], width: int, most: int, is_full: bool
) -> Iterator[RenderableType]:
    """In brief, the headline says whom the GPU waits for."""
    if not gpus:
        return
    period, rows = gpu_periods(gpus)
    note = "mean ms per step" if period == "step" else "ms, from first work to last"
    yield heading("Where GPU time went", note)
    columns: tuple[str, ...] = (
        "compute",
        "comm",
        "overlap",
        "copies",
        "idle",
        "for host",
        "launch delay",
    )
    columns = columns if is_full else columns[:-2]
    memory = ["peak GiB"] if any(times["peak_memory_bytes"] for _, times in rows) else []
    table = new_table(*columns, *memory, text=("rank", "GPU"))
    table.padding = (0, 1) if width >= 90 else (0, 1, 0, 0)
    for gpu, times in rows[:most]:
        total_ms, launches = times["launch_delay_ms"], times["launches"]
        delay_ms = total_ms / launches if total_ms is not None and launches else None
        peak = times["peak_memory_bytes"] and times["peak_memory_bytes"] / 2**30
        busy = times["compute_ms"], times["communication_ms"], times["overlap_ms"], times["copy_ms"]
        figures = (*busy, times["idle_ms"], times["idle_host_ms"], delay_ms)[: len(columns)]
        cells = map(milliseconds, (*figures, *(peak for _ in memory)))
        table.add_row(who(gpu), str(gpu["device"]), *cells)
    yield table
    yield from rows_left_out(len(rows), most)
    if any(times["copy_ms"] > _NOTABLE * times["span_ms"] for _, times in rows[:most]):
        yield Text("copies: with memsets, and also while kernels run beside them.", "dim")
    if is_full:
        yield Text(
            "for host: idle with nothing launched. launch delay: of one kernel, until it starts.",
            "dim",
        )
