"""The recorder with what else a job uses: a loader's forks, cuBLAS's own ranges, and JAX."""

from collections.abc import Callable
from dataclasses import replace

from ranktape.check.measures import kernels_in
from ranktape.check.result import Outcome, judged
from ranktape.check.runner import Runner
from ranktape.check.trials import JAX_JOB, TORCH_JOB, Job, Trial, TrialFailed

_JAX_STEPS = 20


def _forks_and_products(runner: Runner) -> list[Trial]:
    """Runs the jobs side by side, since most of their time is PyTorch's start."""
    epochs = 10 if runner.quick else 100
    jobs = {
        "loader-forks": Job(
            [runner.python, TORCH_JOB, "loader_forks", epochs], ["--cuda-flush-interval=1"]
        )
    }
    for level in "12":
        jobs[f"cublas-{level}"] = Job(
            [runner.python, TORCH_JOB, "products"],
            ["--trace=cublas"],
            variables=dict.fromkeys(("CUBLAS_NVTX_LEVEL", "CUBLASLT_NVTX_LEVEL"), level),
        )
    return runner.together(jobs)


def loader_forks(runner: Runner) -> Outcome:
    trial = _forks_and_products(runner)[0]
    answer = trial.answer
    kernels, problem = kernels_in(trial, *answer["interval"]), trial.problem()
    gpu_processes = trial.value("select count(distinct process_id) from kernels")
    conditions = {
        "the job's result": answer["sum"] == answer["batches"],
        "kernels": kernels.timed == kernels.joined == answer["batches"],
        "kernels in the workers": gpu_processes == 1,
        f"the diagnostic {problem and problem.code}": not problem,
    }
    summary = (
        f"{answer['forks']} workers were forked beside a flush each millisecond; {kernels.timed} "
        f"of {answer['batches']} kernels"
    )
    return judged(summary, conditions, diagnostics=trial.codes())


def cublas(runner: Runner) -> Outcome:
    """ranktape asks for level 2. If level 1 holds as many launches, it would do."""
    first, second = (
        trial.value(
            """select count(*) from ranges as launch semi join ranges as call
                   on call.kind = 'cublas' and call.tid = launch.tid
                   and launch.start_ns between call.start_ns and call.end_ns
               where launch.kernel is not null"""
        )
        for trial in _forks_and_products(runner)[1:]
    )
    summary = f"Its calls hold {second} launches at level 2, and {first} at level 1"
    return Outcome(second > 0, summary, {"level_1": first, "level_2": second})


def unless_broken_anyway(
    runner: Runner, job: Job, judge: Callable[[Trial], Outcome], works: Callable[[Trial], bool]
) -> Outcome:
    """A library that is installed may not work here. A failure counts if it does so alone."""
    try:
        trial = runner.one(runner.check, job)
    except TrialFailed as failure:
        outcome = Outcome(False, f"The trial failed: {failure}")
    else:
        outcome = judge(trial)
    if outcome.passed:
        return outcome
    [alone] = runner.together({f"{runner.check}-alone": replace(job, flags=None)}, needs_s=0)
    try:
        alone.require_success()
    except TrialFailed as failure:
        if runner.is_late:
            return outcome
        return Outcome(None, f"It does not work here without ranktape either: {failure}")
    if works(alone):
        return outcome
    return Outcome(None, "It records no kernel here without ranktape either", outcome.figures)


def jax_job(runner: Runner, function: str) -> Job:
    # By default JAX looks for TPUs, and takes most of the GPU's memory.
    variables = {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    return Job([runner.python, JAX_JOB, function, _JAX_STEPS], [], variables=variables)


def jax(runner: Runner) -> Outcome:
    if not runner.has("jax"):
        return Outcome(None, "JAX is not installed")

    def judge(trial: Trial) -> Outcome:
        kernels, problem = kernels_in(trial, *trial.answer["interval"]), trial.problem()
        conditions = {
            "the same kernels in each step": kernels.timed and kernels.timed % _JAX_STEPS == 0,
            "kernel times": kernels.timed == kernels.count,
            "links to launches": kernels.joined == kernels.count,
            f"the diagnostic {problem and problem.code}": not problem,
        }
        summary = (
            f"Version {trial.answer['version']}: {kernels.timed:,} kernels in {_JAX_STEPS} steps, "
            f"of which {kernels.joined:,} join their launch"
        )
        return judged(summary, conditions, kernels=kernels.timed, diagnostics=trial.codes())

    return unless_broken_anyway(runner, jax_job(runner, "train"), judge, works=lambda _: True)
