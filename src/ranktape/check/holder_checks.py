"""`--memory true` on a GPU, against PyTorch's own counts and against its memory snapshot."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ranktape.check.result import Outcome, is_near, judged
from ranktape.check.runner import Runner
from ranktape.check.trials import Job, Trial
from ranktape.util.wording import size

_JOB = Path(__file__).with_name("jobs") / "holders_job.py"
_SNAPSHOT = "snapshot.pickle"
_NO_ALLOCATOR = Outcome(None, "This PyTorch has no CUDA allocator")
# PyTorch's count of allocated bytes includes the unused ends of its blocks.
_ROUNDING_SHARE = 0.05
_SPLIT_SHARE = 0.02


def _trial(runner: Runner, beside: str) -> Trial:
    jobs = {
        f"holders-{it}": Job([runner.python, _JOB, it], ["--memory", "true"])
        for it in ("nothing", "history")
    }
    return dict(zip(jobs, runner.together(jobs), strict=True))[f"holders-{beside}"]


def _judged(report: Mapping[str, Any], answer: Mapping[str, Any], **more: object) -> Outcome:
    """The holders are compared at the refusal, which comes while the job still has them all."""
    codes = [row["code"] for row in report["diagnostics"]]
    found = next((row for row in report["memory_holders"] if row["device"] is not None), None)
    if not found:
        return Outcome(False, "No tensor was seen on the GPU", {"diagnostics": codes})
    peak, refusal, growth = found["peak"], found["out_of_memory"] or {}, found["growth"] or {}
    held = {row["holder"]: row["bytes"] for row in refusal.get("holders", ())}
    at_peak = {row["holder"]: row["bytes"] for row in peak["holders"]}
    allocated = answer["allocated_peak"]
    conditions = {
        "the peak": peak["bytes"] == answer["requested_peak"],
        "max_memory_allocated": is_near(peak["bytes"], allocated, _ROUNDING_SHARE * allocated),
        "activations": max(at_peak, key=at_peak.__getitem__) == "activations",
        **{
            name: is_near(held.get(name), expected, _SPLIT_SHARE * expected)
            for name, expected in answer["held"].items()
        },
        "the leak": all(growth.get(key) == value for key, value in answer["leak"].items()),
        "the refusal": found["refused_bytes"] == answer["refused_bytes"]
        and refusal["bytes"] == answer["requested_end"],
        "the self-tests": not any(code.startswith("memory_") for code in codes),
        **more,
    }
    summary = (
        f"The peak is {size(peak['bytes'])}, and max_memory_allocated {size(allocated)}. "
        f"The leak is at {growth.get('where')}"
    )
    figures = {"at_peak": at_peak, "held": held, "growth": growth, "pytorch": dict(answer)}
    return judged(summary, conditions, peak=peak["bytes"], diagnostics=codes, **figures)


def holders(runner: Runner) -> Outcome:
    trial = _trial(runner, "nothing")
    return _judged(trial.report, trial.answer) if trial.answer["has_allocator"] else _NO_ALLOCATOR


def beside_history(runner: Runner) -> Outcome:
    trial = _trial(runner, "history")
    if not trial.answer["has_allocator"]:
        return _NO_ALLOCATOR
    return _judged(trial.report, trial.answer, profiler=trial.answer["profiled_events"])


def snapshot(runner: Runner) -> Outcome:
    from ranktape.analysis.analysis import Analysis
    from ranktape.app.opening import open_for_queries

    trial = _trial(runner, "history")
    if not trial.answer["has_allocator"]:
        return _NO_ALLOCATOR
    with open_for_queries([trial.folder / _SNAPSHOT]) as run:
        return _judged(Analysis(run).report(), trial.answer)
