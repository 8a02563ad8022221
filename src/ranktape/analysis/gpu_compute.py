"""The report's `compute`: tensor cores, FLOPs, and the operators that keep the GPUs busy."""

from collections import Counter

from ranktape.analysis.report import Compute, GpuOperatorRow, KernelShares
from ranktape.model.compute.rules import Rules
from ranktape.model.operators.sample import Sample
from ranktape.store.run import Run
from ranktape.util.queries import Row

_MAX_UNKNOWN_NAMES = 5


def kernel_shares(run: Run, rules: Rules, attempt: int) -> KernelShares:
    """The tensor cores' share of all the kernels' time, not only of the sample's."""
    times: Counter[bool | None] = Counter()
    unknown = []
    query = """select coalesce(name, ''), max(registers), sum(end_ns - start_ns) as ns from kernels
               where attempt = ? and end_ns is not null group by all order by ns desc, 1"""
    for name, registers, time_ns in run.sql(query, [attempt]):
        times[uses := rules.uses_tensor_cores(name, registers)] += time_ns
        unknown += [name] if uses is None else []
    total = times.total()
    return {
        "kernel_ms": total / 1e6,
        "tensor_core_share": times[True] / total if total else None,
        "unknown_share": times[None] / total if total else None,
        "unknown_kernels": unknown[:_MAX_UNKNOWN_NAMES],
    }


def compute_summary(run: Run, sample: Sample, attempt: int) -> Compute:
    return sample.stored(
        "compute", attempt, lambda prefix: _summarise(run, sample, attempt, prefix)
    )


def _summarise(run: Run, sample: Sample, attempt: int, prefix: str) -> Compute:
    # Imported late, since a second report finds the result stored.
    from ranktape.model.operators import rates
    from ranktape.model.operators.nodes import UNLINKED

    nodes = rates.node_totals(run, sample.rules, prefix)
    spans = {key: end - start for key, (start, end) in sample.windows.items() if sample.steps}
    links = dict(
        run.sql(
            f"""select link, coalesce(sum(end_ns - start_ns), 0) from {prefix}op_kernels
                where kind = 'kernel' group by all"""
        ).fetchall()
    )
    gpu_ns = sum(node["gpu_ns"] for node in nodes)
    linked = [row for row in rates.by_type(nodes) if row["type"] != UNLINKED and row["gpu_ns"]]
    use = rates.utilisation(run, sample.rules, nodes, spans, prefix)
    flops = use["flops"]
    return {
        **kernel_shares(run, sample.rules, attempt),
        "sample": {"processes": len(sample.windows), "steps": sample.steps},
        "link_shares": {
            link: links.get(link, 0) / max(sum(links.values()), 1)
            for link in ("operator", "no_operator", "no_launch")
        },
        "gpu": use["gpu"],
        "counted_share": use["counted_share"],
        "precision": use["precision"],
        "tflops": use["tflops"],
        "mfu": use["mfu"],
        "flops_per_step": flops / sample.steps if flops and sample.steps else None,
        "operators": [_operator(row, rates.rate(row), gpu_ns, sample.steps) for row in linked],
    }


def _operator(row: Row, tflops: float | None, gpu_ns: int, steps: int) -> GpuOperatorRow:
    return {
        "type": row["type"],
        "direction": row["direction"],
        "calls": row["calls"],
        "gpu_ms": row["gpu_ns"] / 1e6,
        "gpu_ms_per_step": row["gpu_ns"] / 1e6 / steps if steps else None,
        "share": row["gpu_ns"] / gpu_ns,
        "tensor_core_share": row["tensor_ns"] / row["kernel_ns"] if row["kernel_ns"] else None,
        "tflops": tflops,
    }
