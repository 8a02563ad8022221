"""The words and the key figures of the report's page, and of a notebook's summary."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from ranktape.analysis.findings import capitalised, counted, duration, named_ranks
from ranktape.analysis.page.ranks import culprits_of
from ranktape.analysis.report import Report, Row
from ranktape.jobs.overview import as_runs
from ranktape.render import compute_text, timing_text
from ranktape.render.advice_text import saving
from ranktape.render.damage import DAMAGE_WARNING, is_damaged
from ranktape.render.report_text import state_of

__all__ = ["capitalised", "counted", "named_ranks", "saving"]  # for the templates

_STATES = {
    "dead_rank": "Dead rank",
    "hang": "Hang",
    "straggler": "Straggler",
    "balanced": "Balanced",
    "single": "One rank",
    "unknown": "Cannot tell",
    "same": "No change",
}
_BINARY_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")


class Figure(NamedTuple):
    label: str
    value: str
    note: str
    is_fault: bool = False


def state_name(state: str) -> str:
    return _STATES.get(state, capitalised(state.replace("_", " ")))


def damage_warning(report: Report) -> str | None:
    return DAMAGE_WARNING if is_damaged(report) else None


def conclusions(report: Report) -> list[Row]:
    """The findings; or else the verdict, in their form."""
    verdict = report["verdict"]
    if not _has_events(report):
        verdict = {"state": "empty", "summary": "No events were recorded.", "advice": ""}
        for it in report["diagnostics"][:1]:
            verdict |= {"evidence": [f"{capitalised(it['message'])}."], "advice": it["remedy"]}
    return report["findings"] or [{"kind": verdict["state"], "evidence": [], **verdict}]


def _has_events(report: Report) -> bool:
    job = report["job"]
    return bool(job and job["ranges"]) or any(report[it] for it in ("gpus", "gpu_metrics"))


def first_sentence(summary: str) -> tuple[str, str]:
    """And the rest. A full stop between backticks ends nothing."""
    end = summary.find(". ")
    while end >= 0 and summary.count("`", 0, end) % 2:
        end = summary.find(". ", end + 1)
    return (summary, "") if end < 0 else (summary[: end + 1], summary[end + 2 :])


def key_figures(report: Report) -> Iterator[Figure]:
    if not (job := report["job"]):
        return
    if found := [it for it in report["ranks"] if it["rank"] is not None and it["pid"] is not None]:
        hosts = len({it["host"] for it in found} - {None})
        missing = sum(it["state"] == "missing" for it in report["ranks"])
        count = f"{len(found):,}" + (f" of {len(found) + missing:,}" if missing else "")
        yield Figure("Ranks", count, (f"on {counted(hosts, 'host')}" if hosts else ""))
    if job["duration_s"] is not None:
        size = counted(job["ranges"], "range")
        yield Figure("Recorded", duration(job["duration_s"] * 1e9), size)
    if steps := report["steps"]:
        yield from _step_figures(report, steps)
    if gpus := [it["step"] or it["whole"] for it in report["gpu_time"]]:
        idle = sum(it["idle_ms"] for it in gpus) / (sum(it["span_ms"] for it in gpus) or 1)
        yield Figure("GPU idle", f"{idle:.0%}", "nothing runs")
    compute = report["compute"]
    if compute and compute["tensor_core_share"] is not None and compute["unknown_share"] < 0.5:
        yield Figure("Tensor cores", f"{compute['tensor_core_share']:.0%}", "of kernel time")
    if compute and compute["mfu"]:
        mfu = f"{compute['mfu']:.1%}" if compute["mfu"] >= 0.001 else "< 0.1%"
        yield Figure("MFU", mfu, f"of the {compute['precision']} peak")


def _step_figures(report: Report, steps: Row) -> Iterator[Figure]:
    step_ms = steps["mean_ms"]
    label = "Guessed step" if steps["source"] in ("pattern", "kernel") else "Mean step"
    yield Figure(label, duration(step_ms * 1e6), f"over {counted(steps['timed'], 'step')}")
    if cost_ms := next(filter(None, (it["cost_ms_per_step"] for it in report["findings"])), None):
        yield Figure("Straggler's cost", duration(cost_ms * 1e6), "in each step", is_fault=True)
    waits = [it["wait_ms"] for it in report["ranks"] if it["wait_ms"] is not None]
    if any(waits):
        yield Figure("Waiting", f"{fmean(waits) / step_ms:.0%}", "for the last rank")


def fates(report: Report) -> list[Row]:
    """Ranks that fared alike share a row. There are none if all finished."""
    ranks, culprits = report["ranks"], culprits_of(report)
    if all(rank["state"] == "finished" for rank in ranks):
        return []
    alike: dict[tuple[bool, str, int, int], list[Row]] = {}
    for it in sorted(ranks, key=lambda it: it["rank"] not in culprits):
        fate = (it["rank"] in culprits, state_of(it), it["steps"], it["collectives"])
        alike.setdefault(fate, []).append(it)
    key = "pid" if ranks[0]["rank"] is None else "rank"
    return [
        {
            "who": f"{key}{'s' if len(members) > 1 else ''} "
            + as_runs(member[key] for member in members if member[key] is not None),
            "is_culprit": is_culprit,
            "state": state,
            "steps": steps,
            "collectives": collectives,
        }
        for (is_culprit, state, steps, collectives), members in alike.items()
    ]


def saved_time(advice: Row) -> str:
    if advice["saving_ms_per_step"] is None:
        return f"up to {duration(advice['saving_ms'] * 1e6)}"
    return f"up to {duration(advice['saving_ms_per_step'] * 1e6)} a step"


def lateness_notes(report: Report, contents: Row) -> Iterator[str]:
    height, width = contents["lateness"]["height"], contents["steps"]["width"]
    if height * width > 1:
        sizes = [counted(*it) for it in ((height, "rank"), (width, "step")) if it[0] > 1]
        yield f"Each cell is the worst of {' and '.join(sizes)}."
    if report["verdict"]["state"] in ("hang", "dead_rank"):
        yield "These are the steps that all ranks finished, before the job stopped."


def bar_notes(table: Row, noun: str) -> Iterator[str]:
    if table["per_bar"] > 1:
        yield (
            f"Each bar stands for {counted(table['per_bar'], noun)}, and is the one that waits "
            "least, or a culprit."
        )


def table_title(table: Row, noun: str) -> str:
    if len(table["rows"]) < table["count"]:
        return f"Table of {len(table['rows']):,} of the {table['count']:,} {noun}s"
    return f"Table of {counted(table['count'], noun)}"


def metric_note(metrics: Row, places: list[int]) -> str:
    charts = [metrics["charts"][place] for place in places]
    if not charts:
        return ""
    sentences = ["Time counts from the start of the recording."]
    if any(chart["is_binned"] for chart in charts):
        sentences.append("Samples are binned: a line is their mean, and the band their range.")
    if any(len(chart["lines"]) < chart["owners"] for chart in charts):
        sentences.append("Of many ranks, the mean, the range and the culprits are drawn.")
    if left_out := metrics["count"] - len(metrics["charts"]):
        sentences.append(f"The table `metrics` has {left_out:,} more.")
    return " ".join(sentences)


def step_notes(report: Report) -> Iterator[str]:
    if steps := report["steps"]:
        if steps["warm_up"]:
            yield f"The warm-up, {counted(steps['warm_up'], 'step')}, is left out."
        yield from (it.plain for it in timing_text.step_marks(steps))
    if any(it["steps"] and it["phases_ms"]["collective"] is None for it in report["ranks"]):
        yield "Waits for collectives cannot be told apart, and count in other phases."


def sample_notes(report: Report, model: Row) -> Iterator[str]:
    sample = model["sample"]
    who = (
        named_ranks(sample["ranks"]) if sample["ranks"] else counted(sample["processes"], "process")
    )
    time = "GPU time" if model["on_gpu"] else "CPU time"
    if sample["steps"]:
        first, last = sample["first_step"], sample["last_step"]
        steps = f"step {first}" if first == last else f"steps {first} to {last}"
        yield f"{time} in a mean step, from {steps} of {who}."
    else:
        yield f"{time} in all, of {who}. A long recording is sampled in its middle."
    if not model["on_gpu"]:
        yield "Only the time in operators counts, and no wait. Forward is all that is not backward."
    if model["lacks_kernels"]:
        yield "The shortest kernels count in their operators, but are not listed."
    if report["compute"] and report["compute"]["tensor_core_share"] is not None:
        yield from compute_text.sentences(report["compute"])


def collective_notes(report: Report) -> Iterator[str]:
    if unmatched := sum(it["unmatched"] for it in report["collectives"]):
        yield f"{counted(unmatched, 'call')} could not be matched with another rank's."
    yield from (it.plain for it in timing_text.clock_notes(report["clock"]))


def quantity(value: float, unit: str) -> str:
    if unit in ("B", "B/s"):
        power = sum(abs(value) >= 1024**it for it in range(1, len(_BINARY_UNITS)))
        value, unit = value / 1024**power, _BINARY_UNITS[power] + unit[1:]
    elif not unit and abs(value) >= 1e6:
        value, unit = (value / 1e9, "G") if abs(value) >= 1e9 else (value / 1e6, "M")
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number}{unit}" if unit in ("", "%") else f"{number} {unit}"
