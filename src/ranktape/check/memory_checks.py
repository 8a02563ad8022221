"""The findings on GPU memory, from PyTorch's own counters and its allocator's refusals."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ranktape.check.result import Outcome, is_near, judged
from ranktape.check.runner import Runner
from ranktape.check.trials import Job, Trial

_JOB = Path(__file__).with_name("jobs") / "memory_job.py"
_NO_ALLOCATOR = Outcome(None, "This PyTorch's allocator keeps no counters")


def _trial(runner: Runner, way: str) -> Trial:
    """All run side by side, since most of their time is PyTorch's start."""
    verbs = {"leak": "profile", "fragment": "profile", "catch": "monitor"}
    plain = dict.fromkeys(("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"), "")
    jobs = {
        f"memory-{name}": Job([runner.python, _JOB, name], [], None, plain, verb=verb)
        for name, verb in verbs.items()
    }
    return dict(zip(verbs, runner.together(jobs), strict=True))[way]


def _finding(trial: Trial, kind: str) -> Mapping[str, Any]:
    found = (own for own in trial.report["findings"] if own["kind"] == kind)
    return next(found, {"summary": f"There is no {kind}", "details": {}, "where": None})


def _shortage(trial: Trial, reason: str, is_fatal: bool) -> tuple[str, dict[str, object]]:
    finding = _finding(trial, "out_of_memory")
    details, limit = finding["details"], trial.answer["limit"]
    return finding["summary"].rstrip("."), {
        "the reason": details.get("reason") == reason,
        "whether it was caught": details.get("is_fatal") == is_fatal,
        "the limit": is_near(details.get("limit_bytes"), limit, 0.01 * limit),
        "the line": (finding["where"] or "").startswith("take (memory_job.py:"),
        "a hook failed": "pytorch_hook_failed" not in trial.codes(),
    }


def leak(runner: Runner) -> Outcome:
    trial = _trial(runner, "leak")
    if not trial.answer["has_allocator"]:
        return _NO_ALLOCATOR
    summary, conditions = _shortage(trial, "leak", is_fatal=True)
    growth, true_bytes = _finding(trial, "memory_growth")["details"], trial.answer["leak"]
    conditions["the growth"] = is_near(growth.get("bytes_per_step"), true_bytes, 0.01 * true_bytes)
    return judged(summary, conditions, bytes_per_step=[growth.get("bytes_per_step"), true_bytes])


def fragmentation(runner: Runner) -> Outcome:
    trial = _trial(runner, "fragment")
    if not trial.answer["has_allocator"]:
        return _NO_ALLOCATOR
    return judged(*_shortage(trial, "fragmentation", is_fatal=True))


def caught(runner: Runner) -> Outcome:
    trial = _trial(runner, "catch")
    if not trial.answer["has_allocator"]:
        return _NO_ALLOCATOR
    summary, conditions = _shortage(trial, "one_tensor", is_fatal=False)
    return judged(summary, conditions | {"the job's own handler": trial.answer.get("caught")})
