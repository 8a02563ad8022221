"""The time of each operator of the model and of its kernels, in a sample of the job."""

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.page.bins import LONGEST_FULL_NAME, clipped
from ranktape.model.operators.sample import Sample, take_host_sample
from ranktape.store.run import Run
from ranktape.util.queries import Row, load_query

MAX_OPERATORS, MAX_KERNELS = 2500, 5000
_KERNELS_NAMED_IN_FULL = 500


def model_times(analysis: Analysis) -> Row | None:
    """Times are sums over the sample, on the GPU if the job has work there."""
    run, on_gpu = analysis.run, analysis.sample is not None
    sample = analysis.sample
    if not sample and _may_have_operators(analysis):
        sample = take_host_sample(run, analysis.breakdown, analysis.matrix, analysis.rules)
    if not sample:
        return None
    return sample.stored("model", on_gpu, lambda prefix: _read(run, sample, prefix, on_gpu))


def _read(run: Run, sample: Sample, prefix: str, on_gpu: bool) -> Row | None:
    steps = sample.steps
    shared = {"prefix": prefix, "chosen": "step is not null" if steps else "true"}
    time = "gpu_ns" if on_gpu else "cpu_ns"
    nodes = load_query("analysis.page", "number_operators", time=time, most=MAX_OPERATORS, **shared)

    def ask(name: str, **fragments: object) -> list[Row]:
        query = load_query("analysis.page", name, nodes=nodes, **shared, **fragments)
        return run.sql(query).to_pylist()

    if not (operators := ask("operators")):
        return None
    kernels = ask("kernels", most=MAX_KERNELS + 1) if on_gpu else []
    by_time = sorted(kernels, key=lambda kernel: -kernel["ns"])
    names = list(dict.fromkeys(kernel["name"] for kernel in by_time))
    shown = {name: clipped(name) for name in names}
    shown |= {name: clipped(name, LONGEST_FULL_NAME) for name in names[:_KERNELS_NAMED_IN_FULL]}
    return {
        "on_gpu": on_gpu,
        "sample": {**ask("sampled")[0], "steps": steps},
        "operators": [{**operator, "name": clipped(operator["name"])} for operator in operators],
        "kernels": [{**kernel, "name": shown[kernel["name"]]} for kernel in kernels[:MAX_KERNELS]],
        "lacks_kernels": len(kernels) > MAX_KERNELS,
    }


def _may_have_operators(analysis: Analysis) -> bool:
    """Other profilers' captures hold operators as NVTX ranges."""
    report = analysis.report()
    [(has_capture,)] = analysis.run.sql(
        "select bool_or('hooked' not in capabilities) from processes"
    )
    return bool(report["job"] and (has_capture or report["operators"] or report["steps"]))
