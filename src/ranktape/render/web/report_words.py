"""The words and the key figures of the report's page, and of a notebook's summary."""

import itertools
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from ranktape.analysis.digest import (
    Fate,
    conclusions,
    count_events,
    culprits_of,
    gpu_idle_share,
    group_by_fate,
    has_events,
    is_damaged,
    is_episode,
    ledger_lines,
    other_notes,
    recorded_ranks,
    unmatched_calls,
    waiting_share,
)
from ranktape.analysis.kinds import EMPTY, SINGLE, UNKNOWN, OpensAt, Tone, kind_named
from ranktape.analysis.report import Compute, FindingRow, Report, StepFacts
from ranktape.model.steps.sources import step_source
from ranktape.render import compute_text, timing_text
from ranktape.render.advice_text import saved_time, saving
from ranktape.render.compute_text import class_title
from ranktape.render.goodput_text import TITLES, goodput_title, parts_of, share_of
from ranktape.render.throughput_text import throughput_sentences
from ranktape.render.verdict_text import DAMAGE_WARNING
from ranktape.util.kernel_names import display_name
from ranktape.util.queries import Row
from ranktape.util.wording import as_runs, capitalised, counted, duration, named_ranks

# For the templates.
__all__ = [
    "TITLES",
    "capitalised",
    "class_title",
    "counted",
    "duration",
    "goodput_title",
    "is_episode",
    "ledger_lines",
    "named_ranks",
    "other_notes",
    "parts_of",
    "saved_time",
    "saving",
    "share_of",
]

_BINARY_UNITS = ("B", "KiB", "MiB", "GiB", "TiB")
_MOST_ROLES = 8
_SECTIONS_OF_KINDS = {"out_of_memory": "memory", "memory_growth": "memory", "slow_link": "links"}
# The other kinds of bottleneck are times whose cause was not recorded.
BOUND_TITLES = {
    "compute": "Bound by compute",
    "communication": "Bound by communication",
    "copies": "Bound by copies",
    "loader": "Bound by the data loader",
    "allocation": "Bound by allocation",
    "first_use": "Bound by start-up",
    "queue": "Bound by input",
    "pauses": "Bound by pauses",
    "gaps": "Bound by many kernels",
    "host": "Bound by the host",
}


class Figure(NamedTuple):
    label: str
    value: str
    note: str
    is_fault: bool = False


def title_of(kind: str) -> str:
    return kind_named(kind).title


def badge_of(report: Report, finding: FindingRow) -> str:
    """Where the ranks cannot be compared, the headline may still say what bounds the job."""
    bound = report["bottleneck"]
    is_told = bound and finding["summary"].startswith(bound["summary"])
    if bound and is_told and finding["kind"] in (UNKNOWN.name, SINGLE.name):
        return BOUND_TITLES.get(bound["kind"], title_of(finding["kind"]))
    return title_of(finding["kind"])


def section_of(finding: FindingRow) -> str | None:
    """The section that has more on it, besides the timeline."""
    return _SECTIONS_OF_KINDS.get(finding["kind"])


def program_of(command: str) -> str:
    """The script or the module that a command runs, for a title."""
    words = command.split() or [""]
    modules = [word for flag, word in itertools.pairwise(words) if flag == "-m"]
    scripts = [word for word in words if word.endswith(".py")]
    return (scripts or modules or words[:1])[-1].rpartition("/")[2][:60]


def css_class_of(name: str) -> str:
    kind = kind_named(name)
    if kind.is_fault or kind.tone is Tone.WARNING:
        return "fault"
    return "good" if kind.tone is Tone.GOOD else ""


def damage_warning(report: Report) -> str | None:
    return DAMAGE_WARNING if is_damaged(report) else None


def headlines(report: Report) -> list[FindingRow]:
    """The conclusions. A page of no events says why, since its diagnostics are far below."""
    if report["findings"] or report["history"] or has_events(report):
        return conclusions(report)
    [empty] = conclusions(report)
    empty |= {"kind": EMPTY.name, "summary": "No events were recorded.", "advice": ""}
    for cause in report["diagnostics"][:1]:
        empty |= {"evidence": [f"{capitalised(cause['message'])}."], "advice": cause["remedy"]}
    return [empty]


def first_sentence(summary: str) -> tuple[str, str]:
    """A summary's first sentence, and the rest. A full stop between backticks ends nothing."""
    end = summary.find(". ")
    while end >= 0 and summary.count("`", 0, end) % 2:
        end = summary.find(". ", end + 1)
    return (summary, "") if end < 0 else (summary[: end + 1], summary[end + 2 :])


def title_words(summary: str) -> str:
    return textwrap.shorten(first_sentence(summary)[0].replace("`", ""), 100, placeholder="…")


def key_figures(report: Report) -> Iterator[Figure]:
    if not (job := report["job"]):
        return
    ranks, hosts = recorded_ranks(report)
    if ranks:
        missing = sum(rank["state"] == "missing" for rank in report["ranks"])
        count = f"{ranks:,}" + (f" of {ranks + missing:,}" if missing else "")
        yield Figure("Ranks", count, (f"on {counted(hosts, 'host')}" if hosts else ""))
    if job["duration_s"] is not None:
        yield Figure("Recorded", duration(job["duration_s"] * 1e9), count_events(report))
    yield from work_figures(report)


def work_figures(report: Report) -> Iterator[Figure]:
    """Those of the steps and of the GPUs."""
    if steps := report["steps"]:
        yield from _step_figures(report, steps)
    if (idle := gpu_idle_share(report)) is not None:
        yield Figure("GPU idle", f"{idle:.0%}", "nothing runs")
    compute = report["compute"]
    if (
        compute
        and compute["tensor_core_share"] is not None
        and (compute["unknown_share"] or 0) <= compute_text.MOSTLY_UNKNOWN
    ):
        is_bound = (compute["unknown_share"] or 0) >= compute_text.MUCH_UNKNOWN
        note = "or more of kernel time" if is_bound else "of kernel time"
        yield Figure("Tensor cores", f"{compute['tensor_core_share']:.0%}", note)
    if compute and compute["mfu"]:
        mfu = f"{compute['mfu']:.1%}" if compute["mfu"] >= 0.001 else "< 0.1%"
        yield Figure("MFU", mfu, f"of the {compute['precision']} peak")


def _step_figures(report: Report, steps: StepFacts) -> Iterator[Figure]:
    step_ms = steps["mean_ms"]
    label = "Guessed step" if step_source(steps["source"]).is_guess else "Mean step"
    yield Figure(label, duration(step_ms * 1e6), f"over {counted(steps['timed'], 'step')}")
    for fault in report["findings"]:
        if (cost_ms := fault["cost_ms_per_step"]) and not is_episode(fault["details"]):
            label = f"{title_of(fault['kind'])}'s cost"
            yield Figure(label, duration(cost_ms * 1e6), "in each step", is_fault=True)
            break
    if (share := waiting_share(report)) is not None:
        yield Figure("Waiting", f"{share:.0%}", "for the last rank")


def fates(report: Report) -> list[Fate]:
    """The rows of the table of ranks, which is left out if all finished."""
    if all(rank["state"] == "finished" for rank in report["ranks"]):
        return []
    return group_by_fate(report["ranks"], culprits_of(report))


def members_of(fate: Fate) -> str:
    noun = "pid" if fate.members[0]["rank"] is None else "rank"
    return f"{noun}{'s' if len(fate.members) > 1 else ''} {as_runs(fate.numbers)}"


def lateness_notes(report: Report, contents: Row) -> Iterator[str]:
    height, width = contents["lateness"]["height"], contents["steps"]["width"]
    if height * width > 1:
        sizes = [
            counted(size, noun) for size, noun in ((height, "rank"), (width, "step")) if size > 1
        ]
        yield f"Each cell is the worst of {' and '.join(sizes)}."
    lateness = contents["lateness"]
    if roles := lateness["roles"]:
        listed = "; ".join(map(named_ranks, roles[:_MOST_ROLES]))
        more = f"; and {len(roles) - _MOST_ROLES:,} more" if len(roles) > _MOST_ROLES else ""
        yield f"A rank's peers are those of its role, which make the same calls: {listed}{more}."
    if (listed_count := len(lateness["latest"])) < lateness["count"]:
        yield f"The table has the {listed_count} latest of {lateness['count']:,}."
    if lateness["is_led_by_last"]:
        name = lateness["tracks"][lateness["latest"][0]["track"]]["name"]
        yield (
            f"The table leads with {name}, which enters most collectives last. A rank may do so "
            "with no more work than its peers, if it starts the step late."
        )
    if any(finding["kind"] == "slow_link" for finding in report["findings"]):
        yield "A slow link does not show here, since it lengthens the transfers of all."
    if kind_named(report["verdict"]["state"]).opens_at is OpensAt.STOP:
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
        yield from (text.plain for text in timing_text.step_marks(steps))
        waits = any(rank["wait_ms"] is not None for rank in report["ranks"])
        if waits and not step_source(steps["source"]).has_phases:
            yield (
                "So `wait` is how much longer a rank sleeps in the step than the one that sleeps "
                "least, and `other` is the step's own work with its transfers."
            )
    yield from throughput_sentences(report)
    if any(rank["steps"] and rank["phases_ms"]["collective"] is None for rank in report["ranks"]):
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
    if backward_ns := sum(operator["backward_ns"] for operator in model["operators"]):
        yield (
            f"Backward operators take {duration(backward_ns / (sample['steps'] or 1))}. Each "
            "counts under the module or range whose forward pass caused it."
        )
    if not model["on_gpu"]:
        yield "Only the time in operators counts, and no wait. Forward is all that is not backward."
    if model["lacks_kernels"]:
        yield "The shortest kernels count in their operators, but are not listed."
    if report["compute"] and (report["compute"]["kernel_ms"] or report["compute"]["graph_ms"]):
        yield from compute_text.sentences(report["compute"])


def class_notes(compute: Compute) -> Iterator[str]:
    steps = compute["sample"]["steps"]
    scope = f"In {counted(steps, 'sampled step')}" if steps else "Over the whole recording"
    if steps and (processes := compute["sample"]["processes"]) > 1:
        scope += f", counting those of all {processes:,} sampled ranks"
    yield f"{scope}. Kernels that run together each count."
    if unclassed := compute["unclassed_kernels"]:
        longest = display_name(unclassed[0]["name"] or "")
        yield f"The longest with no class is `{longest}`; `--rules` gives classes to your own."


def untimed_collectives(report: Report) -> str:
    counts = [rank["collectives"] for rank in report["ranks"] if rank["collectives"]]
    return (
        f"The input has {counted(sum(counts), 'call')} of {counted(len(counts), 'rank')}, but not "
        "how long they took, so waits and transfers cannot be told."
    )


def collective_note(report: Report) -> str:
    if not (rows := report["collectives"]):
        return ""
    period = "a step" if rows[0]["cost_period"] == "step" else "the whole recording"
    return (
        f"Time in collectives in {period}, averaged over the ranks, including time that overlaps "
        "compute. A call waits until the last rank has entered it, and then transfers."
    )


def collective_notes(report: Report) -> Iterator[str]:
    if unmatched := unmatched_calls(report):
        yield f"{counted(unmatched, 'call')} could not be matched with another rank's."
    yield from (text.plain for text in timing_text.clock_notes(report["clock"]))


def quantity(value: float, unit: str) -> str:
    if unit in ("B", "B/s"):
        power = sum(abs(value) >= 1024**power for power in range(1, len(_BINARY_UNITS)))
        value, unit = value / 1024**power, _BINARY_UNITS[power] + unit[1:]
    elif unit == "Hz":
        value, unit = value / 1e6, "MHz"
    elif not unit and abs(value) >= 1e6:
        value, unit = (value / 1e9, "G") if abs(value) >= 1e9 else (value / 1e6, "M")
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{number}{unit}" if unit in ("", "%") else f"{number} {unit}"
