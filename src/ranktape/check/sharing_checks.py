"""Profilers that the job starts itself. Each must get its trace, and ranktape go on afterwards."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from ranktape.check.library_checks import jax_job, unless_broken_anyway
from ranktape.check.measures import kernels_in, profiler_events_ms
from ranktape.check.result import Outcome, judged
from ranktape.check.runner import Runner
from ranktape.check.trials import TORCH_JOB, Job, Trial

_KERNELS = 200
# When the clock that CUPTI uses is changed, a few kernels get wrong times and are dropped.
_MIN_SHARE = 0.9


def _shared(trial: Trial, theirs: Mapping[str, int], made: int) -> Outcome:
    """The job makes as many kernels before, in and after each of its profiler's sessions."""
    before, *after = (kernels_in(trial, *it) for it in trial.answer["intervals"])
    least = _MIN_SHARE * made
    conditions = {
        "our kernels before": 0 < before.timed == made,
        **{f"its {name}": count >= least for name, count in theirs.items()},
        "our kernels afterwards": all(least <= kernels.timed <= made for kernels in after),
        "our launches afterwards": all(kernels.joined >= least for kernels in after),
        "the diagnostic": "cupti_lent" in trial.codes(),
    }
    summary = (
        f"Of {made} each time, it has {' and '.join(f'{n} {it}' for it, n in theirs.items())}, "
        f"and we have {' and '.join(str(kernels.timed) for kernels in after)} kernels afterwards"
    )
    return judged(
        summary,
        conditions,
        theirs=dict(theirs),
        ours=[kernels.timed for kernels in (before, *after)],
        joined=[kernels.joined for kernels in (before, *after)],
        diagnostics=trial.codes(),
    )


def _beside_torch(runner: Runner, order: str) -> Outcome:
    jobs = {
        f"beside-torch-{it}": Job([runner.python, TORCH_JOB, "profiled", it, _KERNELS], [])
        for it in ("cuda-cpu", "cpu-cuda")
    }
    trial = dict(zip(jobs, runner.together(jobs), strict=True))[f"beside-torch-{order}"]
    trial.require_success()
    theirs = {
        "kernels": len(profiler_events_ms(trial.folder / "trace-cuda.json")),
        "operators": len(profiler_events_ms(trial.folder / "trace-cpu.json", "cpu_op")),
    }
    return _shared(trial, theirs, _KERNELS)


def beside_torch(runner: Runner) -> Outcome:
    return _beside_torch(runner, "cuda-cpu")


def beside_cpu_only(runner: Runner) -> Outcome:
    return _beside_torch(runner, "cpu-cuda")


def _proton_kernels(node: Mapping[str, Any]) -> int:
    if node["children"]:
        return sum(map(_proton_kernels, node["children"]))
    return int(node["metrics"].get("count", 0))


def beside_proton(runner: Runner) -> Outcome:
    if not runner.has("triton"):
        return Outcome(None, "Triton is not installed")

    def count(trial: Trial) -> int:
        return _proton_kernels(json.loads((trial.folder / "proton.hatchet").read_text())[0])

    job = Job([runner.python, TORCH_JOB, "proton", _KERNELS], [])
    return _beside(runner, job, count, lambda _: _KERNELS)


def beside_jax_profiler(runner: Runner) -> Outcome:
    if not runner.has("jax"):
        return Outcome(None, "JAX is not installed")
    return _beside(
        runner,
        jax_job(runner, "profiled"),
        lambda trial: int(trial.answer["gpu_events"]),
        lambda trial: kernels_in(trial, *trial.answer["intervals"][0]).timed,
    )


def _beside(
    runner: Runner, job: Job, theirs: Callable[[Trial], int], made: Callable[[Trial], int]
) -> Outcome:
    def judge(trial: Trial) -> Outcome:
        return _shared(trial, {"kernels": theirs(trial)}, made(trial))

    return unless_broken_anyway(runner, job, judge, works=lambda trial: theirs(trial) > 0)
