"""Which sections the report's page has, and how to record those that it lacks."""

from dataclasses import dataclass, field

from ranktape.analysis.digest import has_events, is_damaged
from ranktape.analysis.page.contents import PageContents
from ranktape.model.steps.sources import step_source
from ranktape.util.queries import Row

_MEMORY_UNIT, _OOM_KILLS = "B", "Cgroup OOM Kills"
# What says most about a GPU or a host comes first.
_LEADING = ("GPU Busy", "SMs Active", "SM Active", "Tensor Active", "DRAM", "SM ", "Power", "CPU")
_STEPS = "Record a few turns of the job's loop. If a range marks them, name it with `--step-range`."
_HOW_TO_RECORD = {
    "lateness": "It compares two ranks or more, step by step. Record every rank into one output.",
    "steps": _STEPS,
    "timeline": "Run a PyTorch, CUDA or NVTX program under `ranktape profile`.",
    "operators": "They come from PyTorch, CUDA and NVTX, which are traced by default.",
    "collectives": "They come from torch.distributed and NCCL, and from MPI with `-t mpi`.",
    "gpu": "Record a job that uses a GPU with `-t cuda`; `ranktape status` says if that can work.",
    "metrics": "`--gpu-metrics-devices all` samples the GPUs. The host is sampled once a second.",
    "memory": "Record with `--memory true` or `--gpu-metrics-devices all`.",
}


@dataclass
class Metrics:
    """Each chart is a place in the contents' charts."""

    charts: list[int] = field(default_factory=list)
    constant: list[Row] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.charts or self.constant)


def metric_groups(charts: list[Row]) -> dict[str, Metrics]:
    def order(place: int) -> tuple[bool, list[bool]]:
        chart = charts[place]
        return not chart["on_gpu"], [not chart["name"].startswith(prefix) for prefix in _LEADING]

    groups = {name: Metrics() for name in ("gpu", "host", "gpu_memory", "host_memory")}
    for place in sorted(range(len(charts)), key=order):
        chart = charts[place]
        is_memory = chart["unit"] == _MEMORY_UNIT or chart["name"] == _OOM_KILLS
        name = ("gpu" if chart["on_gpu"] else "host") + "_memory" * is_memory
        if chart["all"]:
            groups[name].charts.append(place)
        else:
            groups[name].constant.append(chart)
    return groups


def lay_out(page: PageContents) -> tuple[dict[str, str], dict[str, str]]:
    """The titles by id, in order; and by title, what to do about each section that is left out."""
    report, contents = page.report, page.charts
    if report["history"] and report["history"]["span"]:
        damage = {"diagnostics": "Diagnostics"} if is_damaged(report) else {}
        return {"verdict": "Verdict", "history": "History", **damage}, {}
    has_calls = any(rank["collectives"] for rank in report["ranks"])
    metrics = metric_groups(contents["metrics"]["charts"])
    sections = (
        ("verdict", "Verdict", True),
        ("history", "History", report["history"]),
        ("last-events", "Last events", page.is_mostly_history),
        ("lateness", "Lateness", contents["lateness"]),
        ("steps", "Step time", contents["ranks"]["bars"]),
        ("advice", "Advice", report["advice"]),
        ("timeline", "Timeline", page.excerpts),
        ("operators", "Operators", contents["model"] or any(contents["totals"].values())),
        ("collectives", "Collectives", report["collectives"] or has_calls),
        ("links", "Links", contents["links"]),
        ("gpu", "GPU time", contents["gpus"]["bars"]),
        ("metrics", "Metrics", metrics["gpu"] or metrics["host"]),
        (
            "memory",
            "Memory",
            contents["holders"] or metrics["gpu_memory"] or metrics["host_memory"],
        ),
        ("diagnostics", "Diagnostics", report["diagnostics"]),
    )
    were_dropped = report["history"] and not has_events(report)  # no flag would bring them back
    how_to_record = _HOW_TO_RECORD.copy()
    if report["steps"] and (framework := step_source(report["steps"]["source"]).framework):
        unseen = f"{framework} runs them within its step. A trace of its own profiler has them."
        how_to_record |= dict.fromkeys(("operators", "collectives"), unseen)
    return (
        {key: title for key, title, has_data in sections if has_data},
        {
            title: how_to_record[key]
            for key, title, has_data in sections
            if not has_data and key in _HOW_TO_RECORD and not were_dropped
        },
    )
