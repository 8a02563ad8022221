"""The report's section on operators, tensor cores and FLOPs."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.text import Text

from ranktape.analysis.report import Compute, GpuOperatorRow
from ranktape.render.blocks import heading, milliseconds, new_table, plain
from ranktape.util.wording import counted, shortened

_WORTH_SAYING = 0.005
_UNLINKED = {
    "no_operator": "was launched outside any operator",
    "no_launch": "has no recorded launch",
}


def compute_blocks(compute: Compute | None) -> Iterator[RenderableType]:
    if not compute or compute["tensor_core_share"] is None:
        return
    if compute["operators"]:
        sample = compute["sample"]
        scope = f"mean of {counted(sample['steps'], 'step')}" if sample["steps"] else "in all"
        ranks = f" on {counted(sample['processes'], 'process')}" if sample["processes"] > 1 else ""
        yield heading("Operators on the GPU", scope + ranks)
        yield _operators(compute["operators"])
    else:
        yield Text()
    yield plain(" ".join(sentences(compute)))


def sentences(compute: Compute) -> Iterator[str]:
    unknown = compute["unknown_share"] or 0
    if unknown > 1 - _WORTH_SAYING:
        yield "No rule says whether these kernels use tensor cores; --rules adds your own."
    else:
        rest = (
            f", and {unknown:.0%} is in kernels that no rule knows"
            if unknown >= _WORTH_SAYING
            else ""
        )
        yield f"{compute['tensor_core_share']:.0%} of kernel time is on tensor cores{rest}."
    if compute["tflops"] is not None:
        tflops = compute["tflops"]
        speed = f"{_rate(tflops)} TFLOP/s" if tflops >= 0.1 else f"{_rate(tflops * 1e3)} GFLOP/s"
        use = f"The model runs at {speed} on each GPU"
        mfu, precision = compute["mfu"], compute["precision"]
        yield (
            f"{use}: {mfu:.{1 if mfu >= 0.001 else 3}%} of its {precision} peak (MFU)."
            if mfu
            else f"{use}."
        )
    for link, words in _UNLINKED.items() if compute["operators"] else ():
        if (share := compute["link_shares"][link]) >= _WORTH_SAYING:
            yield f"{share:.0%} of kernel time {words}."


def _rate(tflops: float | None) -> str:
    return "-" if tflops is None else f"{tflops:,.{2 if tflops < 1 else 1}f}"


def _operators(rows: list[GpuOperatorRow]) -> RenderableType:
    rates = ("TFLOP/s",) if any(row["tflops"] for row in rows) else ()
    table = new_table("GPU ms", "share", "tensor cores", *rates, text=("operator", "pass"))
    for row in rows:
        table.add_row(
            plain(shortened(row["type"], 60)),
            row["direction"],
            milliseconds(row["gpu_ms_per_step"] or row["gpu_ms"]),
            f"{row['share']:.0%}",
            f"{row['tensor_core_share']:.0%}" if row["tensor_core_share"] else "-",
            *(_rate(row["tflops"]) for _ in rates),
        )
    return table
