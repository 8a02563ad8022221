"""The time of each operator of the model and of its kernels, in a sample of the job."""

from ranktape.analysis.page.bins import clipped
from ranktape.analysis.report import Report, Row
from ranktape.model.breakdown.job import JobBreakdown
from ranktape.model.breakdown.step_matrix import StepMatrix
from ranktape.model.compute.rules import Rules
from ranktape.model.operators.sample import PREFIX, take_host_sample
from ranktape.store.run import Run
from ranktape.util.queries import load_query

MAX_OPERATORS, MAX_KERNELS = 2500, 5000


def model_times(
    run: Run, breakdown: JobBreakdown, matrix: StepMatrix | None, report: Report, rules: Rules
) -> Row | None:
    """Times are sums over the sample, on the GPU if the job has work there."""
    if on_gpu := bool(report["compute"]):
        steps = report["compute"]["sample"]["steps"]
    elif _may_have_operators(report) and (
        sample := take_host_sample(run, breakdown, matrix, rules)
    ):
        steps = sample.steps
    else:
        return None

    def ask(name: str, **fragments: object) -> list[Row]:
        chosen = "step is not null" if steps else "true"
        query = load_query("analysis.page", name, prefix=PREFIX, chosen=chosen, **fragments)
        return run.sql(query).to_pylist()

    ask("number_operators", time="gpu_ns" if on_gpu else "cpu_ns", most=MAX_OPERATORS)
    if not (operators := ask("operators")):
        return None
    kernels = ask("kernels", most=MAX_KERNELS + 1) if on_gpu else []
    return {
        "on_gpu": on_gpu,
        "sample": {**ask("sampled")[0], "steps": steps},
        "operators": [{**operator, "name": clipped(operator["name"])} for operator in operators],
        "kernels": [
            {**kernel, "name": clipped(kernel["name"])} for kernel in kernels[:MAX_KERNELS]
        ],
        "lacks_kernels": len(kernels) > MAX_KERNELS,
    }


def _may_have_operators(report: Report) -> bool:
    """Other profilers' captures hold operators as NVTX ranges."""
    return bool(report["job"]) and bool(
        report["job"]["formats"] != ["tape"] or report["operators"] or report["steps"]
    )
