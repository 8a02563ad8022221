"""The options that say what to record, which `profile` and `env` share."""

import argparse
import math
import re

from ranktape.cli.options import boolean, seconds
from ranktape.record.metrics.request import HIGHEST_RATE_HZ, MetricsRequest
from ranktape.record.recorder import CudaOptions, Sources

_RECORDED_SOURCES = ("cuda", "nvtx", "pytorch", "cublas", "cudnn", "nccl", "none")
_SYNONYMS = {
    "cuda-sw": "cuda",
    "cuda-hw": "cuda",
    "cublas-verbose": "cublas",
    "cudnn-verbose": "cudnn",
}
# nsys's names for what this version cannot record. Scripts that ask for them still run.
_OTHER_NSYS_SOURCES = (
    *("cudla", "cudla-verbose", "cusolver", "cusolver-verbose", "cusparse", "cusparse-verbose"),
    *("gds", "mpi", "nvvideo", "openacc", "opengl", "opengl-annotations", "openmp", "oshmem"),
    *("osrt", "python-gil", "syscall", "tegra-accelerators", "ucx", "vulkan", "vulkan-annotations"),
)
_LONGEST_MS = 2**31 - 1
_GPU_NAME = re.compile(r"\d{1,4}|(gpu-|mig-)[0-9a-f-]+|[0-9a-f]{8}-[0-9a-f-]+", re.ASCII)
_PYTORCH_LEVELS = {
    "operators": "operators",
    "phases": "phases",
    "none": "none",
    # nsys's own values.
    "autograd-nvtx": "operators",
    "autograd-shapes-nvtx": "operators",
    "functions-trace": "operators",
}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.lower().split(",") if name.strip()]


def _trace_list(text: str) -> list[str]:
    names = [_SYNONYMS.get(name, name) for name in _names(text)]
    for name in names or [text]:
        if name not in _RECORDED_SOURCES + _OTHER_NSYS_SOURCES:
            raise argparse.ArgumentTypeError(
                f"{name!r} is no source; use {', '.join(_RECORDED_SOURCES)}"
            )
    if "none" in names and len(names) > 1:
        raise argparse.ArgumentTypeError("none cannot be combined with other sources")
    return names


def _pytorch_level(text: str) -> str:
    levels = {_PYTORCH_LEVELS.get(name) for name in _names(text)}
    if len(levels) != 1 or None in levels:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of operators, phases and none")
    return str(levels.pop())


def _not_empty(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty; is a shell variable unset?")
    return text


def _graph_level(text: str) -> str:
    level, _, launches = text.lower().partition(":")
    if level not in ("graph", "node") or launches not in ("", "host-only", "host-and-device"):
        raise argparse.ArgumentTypeError(f"expected node or graph, not {text!r}")
    return level


def _milliseconds(text: str) -> int:
    if not (text.isascii() and text.isdecimal()):
        raise argparse.ArgumentTypeError(f"expected a whole number of milliseconds, not {text!r}")
    return min(int(text[:20]), _LONGEST_MS)


def _gpu_list(text: str) -> tuple[str, ...]:
    names = _names(text)
    if names in (["all"], ["cuda-visible"], ["none"], ["help"]) or (
        names and all(map(_GPU_NAME.fullmatch, names))
    ):
        return () if names == ["none"] else tuple(names)
    raise argparse.ArgumentTypeError(
        f"expected all, cuda-visible, none, or numbers or UUIDs as in nvidia-smi, not {text!r}"
    )


def _rate(text: str) -> float:
    try:
        if 0.001 <= float(text) <= 1e9:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a number of samples a second, not {text!r}")


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=_not_empty,
        default="report%n",
        metavar="NAME",
        help="write NAME.ranktape; %%q{VAR}, %%h, %%p and %%n expand (default: report%%n)",
    )
    parser.add_argument(
        "-t",
        "--trace",
        type=_trace_list,
        metavar="SOURCES",
        help="cuda, nvtx, cublas, cudnn, nccl, pytorch or none (default: cuda,nvtx); PyTorch is "
        "also recorded beside any other source",
    )
    parser.add_argument(
        "--pytorch",
        type=_pytorch_level,
        metavar="LEVEL",
        help="operators (default), phases (all but operators) or none",
    )
    parser.add_argument(
        "--job-id",
        type=_not_empty,
        metavar="ID",
        help="mark everything recorded with this ID as one job",
    )
    parser.add_argument(
        "--trace-fork-before-exec",
        type=boolean,
        metavar="true|false",
        help="changes nothing: forked children are always recorded",
    )
    _add_cuda_options(parser.add_argument_group("CUDA"))


def _add_cuda_options(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "--cuda-graph-trace",
        type=_graph_level,
        default="node",
        metavar="node|graph",
        help="record each kernel in a graph (default), or each graph as a whole",
    )
    for flag, what in (
        ("--cuda-memory-usage", "record allocations and frees"),
        ("--cuda-trace-all-apis", "also record trivial calls, such as cudaGetDevice"),
    ):
        group.add_argument(
            flag, type=boolean, default=False, metavar="true|false", help=f"{what} (default: false)"
        )
    group.add_argument(
        "--cuda-flush-interval",
        type=_milliseconds,
        default=CudaOptions.flush_ms,
        metavar="MS",
        help="how often finished GPU work is written (default, and for 0: %(default)s)",
    )
    group.add_argument(
        "--cuda-stall-timeout",
        type=seconds,
        default=CudaOptions.stall_ms // 1000,
        metavar="SECONDS",
        help="after a stall this long, write unfinished GPU work too; 0: never "
        "(default: %(default)s)",
    )


def add_metrics_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("GPU metrics")
    group.add_argument(
        "--gpu-metrics-devices",
        "--gpu-metrics-device",
        type=_gpu_list,
        default=(),
        metavar="GPUS",
        help="sample these GPUs: all, cuda-visible, numbers or UUIDs (default: none); "
        "help lists them",
    )
    group.add_argument(
        "--gpu-metrics-frequency",
        type=_rate,
        default=HIGHEST_RATE_HZ,
        metavar="HZ",
        help=f"samples a second (default and most: {HIGHEST_RATE_HZ:g})",
    )


def sources_from(options: argparse.Namespace) -> Sources:
    trace = options.trace or ["cuda", "nvtx"]
    # A library's calls bring CUDA with them, since they are of use only beside their kernels.
    libraries = [name for name in ("cublas", "cudnn") if name in trace]
    has_cuda = bool(libraries or {"cuda", "nccl"} & set(trace) or options.cuda_memory_usage)
    cuda = CudaOptions(
        is_named=bool(options.trace),
        allocations=options.cuda_memory_usage,
        whole_graphs=options.cuda_graph_trace == "graph",
        all_calls=options.cuda_trace_all_apis,
        flush_ms=options.cuda_flush_interval or CudaOptions.flush_ms,
        stall_ms=math.ceil(min(1000 * options.cuda_stall_timeout, _LONGEST_MS)),
    )
    gpus = getattr(options, "gpu_metrics_devices", ())
    return Sources(
        nvtx="nvtx" in trace,
        pytorch=options.pytorch or ("none" if "none" in trace else "operators"),
        unavailable=tuple(name for name in trace if name in _OTHER_NSYS_SOURCES),
        cuda=cuda if has_cuda else None,
        libraries=(*libraries, "nccl") if has_cuda else (),
        gpu_metrics=MetricsRequest(gpus, options.gpu_metrics_frequency) if gpus else None,
    )
